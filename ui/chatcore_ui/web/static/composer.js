// The question box. Each chat has its own draft, which stays until the server has saved it.
import { callChat, chatId } from "./address.js";
import { askBy, isAnswering } from "./chat.js";
import { isSending } from "./dialog.js";
import { find } from "./dom.js";
import { draft, dropDraft, keepDraft } from "./drafts.js";
import { tell } from "./server.js";
import { clearUploadNotes, isUploading, uploadsEnd } from "./uploads.js";

const TYPING_MILLISECONDS = 2000;
const box = () => find("#question textarea");
const onTheirWay = new Set(); // The ids of the chats whose question is being sent
let draftsChat = "";
let typedAt = 0;

export function startComposer() {
    addEventListener("chatcore-chat", showDraft);
    addEventListener("chatcore-history", settleUnanswered);
    addEventListener("chatcore-carry", ({ detail }) => replaceStart(0, detail));
    find("#send").addEventListener("click", send);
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
    box().addEventListener("input", ({ isTrusted }) => {
        box().value ? keepDraft(draftsChat, box().value) : dropDraft(draftsChat);
        if (!box().value.startsWith(sentIn(draftsChat)?.text)) dropDraft(`sent ${draftsChat}`);
        if (!isTrusted) return;
        tell("");
        // Typing brings the chat's KV back, so that it is there when the question is sent.
        if (Date.now() - typedAt < TYPING_MILLISECONDS) return;
        typedAt = Date.now();
        callChat("POST", "typing").catch(() => {});
    });
}

const sentIn = (id) => JSON.parse(draft(`sent ${id}`));
const lastTurn = () => [...document.querySelectorAll(".turn")].at(-1);

function showDraft() {
    // What was typed before the page had a chat belongs to its first.
    const text = draftsChat ? (draft(chatId()) ?? "") : (draft(chatId()) ?? "") + box().value;
    draftsChat = chatId();
    replaceStart(box().value.length, text);
    box().setSelectionRange(text.length, text.length);
    if (matchMedia("(pointer: fine)").matches) box().focus();
}

function replaceStart(length, text) {
    box().setRangeText(text, 0, length, length ? "preserve" : "end");
    box().dispatchEvent(new Event("input", { bubbles: true }));
}

// What was typed behind the question while it was on its way stays.
function removeSent(id) {
    const sent = sentIn(id);
    dropDraft(`sent ${id}`);
    if (sent) id === draftsChat ? replaceStart(sent.text.length, "") : keepDraft(id, (draft(id) ?? "").slice(sent.text.length));
}

// The server's reply may be lost to a reload or to the network, though the question has arrived.
function settleUnanswered() {
    const [sent, turn] = [sentIn(draftsChat), lastTurn()];
    const isNew = sent && turn && Number(turn.dataset.number) > sent.after;
    if (isNew && turn.querySelector(".question").textContent === sent.text) removeSent(draftsChat);
}

async function send() {
    const id = chatId();
    if (!box().value.trim() || onTheirWay.has(id) || isAnswering()) return;
    onTheirWay.add(id);
    try {
        tell("");
        box().readOnly = isUploading();
        const mayGo = !isUploading() || (await uploadsEnd());
        box().readOnly = false;
        if (!mayGo || chatId() !== id) return;
        clearUploadNotes();
        const text = box().value;
        keepDraft(`sent ${id}`, JSON.stringify({ text, after: Number(lastTurn()?.dataset.number ?? -1) }));
        await askBy("POST", "turns", { text });
        removeSent(id);
    } catch (error) {
        if (chatId() === id) tell(error.message);
    } finally {
        onTheirWay.delete(id);
    }
}
