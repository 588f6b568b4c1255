// The dialog of a chat's options. Gradio holds its fields, and calls `load`, `reveal` and `save`.
import { callChat, chatId } from "./address.js";
import { find, rememberFocus } from "./dom.js";
import { draft, dropDraft, keepDraft } from "./drafts.js";
import { call, tell } from "./server.js";

const NAMES = ["instructions", "temperature", "top_p", "max_tokens", "thinks"];
const root = document.documentElement;
let loaded; // The chat whose options the fields hold, and those options
let giveFocusBack;

export const isOpen = () => root.classList.contains("has-options");
const draftName = () => `instructions ${loaded.id}`;

export function startOptions(trigger) {
    Object.assign(find("#options"), { role: "dialog", ariaModal: true, ariaLabel: "Instructions and sampling" });
    find("#options textarea").addEventListener("input", ({ target }) => isOpen() && keepDraft(draftName(), target.value));
    find("#cancel").addEventListener("click", () => (dropDraft(draftName()), close()));
    async function open() {
        const id = chatId();
        loaded = { id, options: await callChat("GET", "options") };
        trigger("edit");
    }
    // After Back, the dialog must be about the chat that is shown.
    addEventListener("chatcore-chat", () => isOpen() && open().catch(close));
    return () => ((giveFocusBack = rememberFocus()), open());
}

export function load() {
    const options = { ...loaded.options, instructions: draft(draftName()) ?? loaded.options.instructions };
    return NAMES.map((name) => options[name]);
}

export function reveal() {
    tell("", true, "#refusal");
    root.classList.add("has-options");
    root.classList.toggle("can-think", loaded.options.can_think);
    find("#app").inert = true;
    find("#options textarea").focus();
}

export async function save(...values) {
    const options = Object.fromEntries(NAMES.map((name, index) => [name, values[index] ?? (index ? 0 : "")]));
    try {
        await call("PUT", `chats/${loaded.id}/options`, options);
        dropDraft(draftName());
        close();
    } catch (error) {
        tell(error.message, true, "#refusal");
    }
}

export function close() {
    root.classList.remove("has-options");
    find("#app").inert = false;
    giveFocusBack();
}
