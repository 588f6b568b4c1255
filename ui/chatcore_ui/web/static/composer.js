// The question box: sending, and a draft that outlives a reload.
import { chatId, command } from "./chat.js";
import { isSending } from "./dialog.js";
import { find, observe } from "./dom.js";
import { call, tell } from "./server.js";
import { isUploading, uploadsEnd } from "./uploads.js";

const TYPING_MILLISECONDS = 2000;
const DOUBLE_TAP_MILLISECONDS = 500;
const box = () => find("#question textarea");
const unsaved = new Map(); // Questions on their way, by their commands' numbers
let typedAt = 0;
let sent = {};

export function startComposer() {
    if (!box().value && sessionStorage.chatcoreDraft) replaceStart(0, sessionStorage.chatcoreDraft);
    observe(find("#saved"), removeSaved);
    box().addEventListener("input", forgetReplaced);
    addEventListener("pagehide", () => (sessionStorage.chatcoreDraft = box().value));
    find("#send").addEventListener("click", send);
    find("#stop").addEventListener("click", () => command("stop"));
    // Gradio would swallow Enter.
    box().addEventListener("keypress", (event) => event.stopImmediatePropagation(), true);
    box().addEventListener("keydown", (event) => {
        // A phone has no Shift+Enter, so there Enter breaks the line.
        if (isSending(event) && !matchMedia("(pointer: coarse)").matches) {
            event.preventDefault();
            send();
        } else if (event.key === "ArrowUp" && !box().value && !find(".is-answering, .pager.later")) {
            [...document.querySelectorAll('[data-action="edit"]')].at(-1)?.click();
        }
    });
    // Typing brings the chat's KV back, so that it is there when the question is sent.
    box().addEventListener("input", () => {
        if (Date.now() - typedAt < TYPING_MILLISECONDS) return;
        typedAt = Date.now();
        call("POST", `chats/${chatId()}/typing`).catch(() => {});
    });
}

function replaceStart(length, text) {
    typedAt = Date.now(); // This is not typing.
    box().setRangeText(text, 0, length, length ? "preserve" : "end");
    box().dispatchEvent(new Event("input", { bubbles: true }));
}

// A question stays in the box until the server has saved it. What was typed since stays after that.
function removeSaved() {
    const number = Number(find("#saved i")?.textContent);
    const text = unsaved.get(number);
    unsaved.delete(number);
    if (text) replaceStart(text.length, "");
}

function forgetReplaced() {
    for (const [number, text] of unsaved) if (!box().value.startsWith(text)) unsaved.delete(number);
}

async function send() {
    if (!box().value.trim() || box().readOnly) return;
    if (isUploading()) {
        const meantFor = chatId();
        box().readOnly = true;
        const haveArrived = await uploadsEnd();
        box().readOnly = false;
        if (!haveArrived || chatId() !== meantFor) return;
    }
    if (box().value === sent.text && Date.now() - sent.at < DOUBLE_TAP_MILLISECONDS) return;
    sent = { text: box().value, at: Date.now() };
    tell("");
    unsaved.set(command("ask", { text: sent.text }), sent.text);
}
