// Starts the chat page, and says what each button and key does.
import { callChat, chatId } from "./address.js";
import { askBy, chooseBranch, isAnswering, openListed, openNew, search, showTurns, startChat } from "./chat.js";
import { startCitations } from "./citations.js";
import { copy } from "./clipboard.js";
import { startComposer } from "./composer.js";
import { ask } from "./dialog.js";
import { find, make } from "./dom.js";
import { closeMenu, listFrom } from "./lists.js";
import * as options from "./options.js";
import { closePane, openPane, paneDocument, startPane, zoomPicture } from "./pane.js";
import { startPicking } from "./picking.js";
import { startScrolling } from "./scrolling.js";
import { call, handleActions, tell } from "./server.js";
import { follow } from "./stream.js";
import { downloadTable } from "./tables.js";
import { chooseFiles } from "./ticking.js";
import { clearUploadNotes, upload, uploadAsCollection } from "./uploads.js";

const root = document.documentElement;
const download = (path) => make("a", { href: `page/${path}`, download: "" }).click();
const setShared = (id, is_shared) => () => call("PUT", `documents/${id}/shared`, { is_shared });
let perform;

const actions = {
    new: () => openNew(),
    open: ({ id }) => openListed(id),
    "open-document": ({ id }) => openNew(`about=${id}`),
    "open-collection": ({ id }) => (tell("Opening the files…", false), openNew(`collection=${id}`)),
    "list-from": ({ id, skip }) => void (listFrom(id, skip), follow()),
    turns: ({ first, revealed }) => showTurns(first, revealed),
    menu: () => root.classList.toggle("has-menu") && find('[data-action="new"]').focus(),
    sample: () => callChat("POST", "sample"),
    use: ({ id }) => (closeMenu(), callChat("PATCH", "files", { added: [id], removed: [] })),
    detach: ({ id }) => callChat("PATCH", "files", { added: [], removed: [id] }),
    "choose-files": chooseFiles,
    suggest: ({ text }) => askBy("POST", "turns", { text }),
    regenerate: ({ id }) => askBy("POST", `turns/${id}/regenerate`),
    branch: ({ id }) => chooseBranch(id),
    stop: () => callChat("POST", "stop"),
    pause: () => callChat("POST", "pause"),
    read: () => callChat("POST", "read"),
    passage: ({ passage }) => openPane(passage),
    "close-pane": closePane,
    zoom: zoomPicture,
    download: ({ id }) => download(`documents/${id}`),
    "download-table": (_, button) => downloadTable(button.closest(".table").querySelector("table")),
    copy: ({ text }, button) => copy(text ?? "", button),
    "copy-code": (_, button) => copy(button.closest(".code").querySelector("code").textContent, button),
    theme() {
        localStorage.chatcoreTheme = root.dataset.theme === "dark" ? "light" : "dark";
        dispatchEvent(new Event("chatcore-theme"));
    },
    edit({ id }, button) {
        const field = { rows: 5, value: button.closest(".turn").querySelector(".question").textContent };
        const act = ({ text }) => askBy("PUT", `turns/${id}`, { text });
        const text = "The answer so far is kept as another version.";
        return ask({ title: "Edit the question", text, buttons: ["Ask"], field, draftName: `edit ${id}`, act });
    },
    async export() {
        const text = "Markdown has the version that you see. JSON has every version.";
        const reply = await ask({ title: "Export this chat", text, buttons: ["Markdown", "JSON", "All chats"] });
        const form = { Markdown: "md", JSON: "json" }[reply?.button];
        if (reply) download(form ? `chats/${chatId()}/export?form=${form}` : "export");
    },
    rename({ id, name }) {
        const act = ({ text }) => call("PUT", `chats/${id}/title`, { title: text });
        return ask({ title: "Rename this chat", buttons: ["Rename"], field: { value: name, maxLength: 200 }, act });
    },
    async delete({ id, name }) {
        if (!(await ask({ title: `Delete “${name}” for good?`, buttons: ["Delete"] }))) return;
        if (id === chatId()) await openNew("", true);
        await call("DELETE", `chats/${id}`);
    },
    "delete-document"({ id, name }) {
        const text = "Its chats keep their messages, but go on without it.";
        return ask({ title: `Delete “${name}” for good?`, text, buttons: ["Delete"], act: () => call("DELETE", `documents/${id}`) });
    },
    share({ id, name }) {
        const text = "Everybody here can then read it, download it and ask about it. Your chats stay private.";
        return ask({ title: `Share “${name}” with the room?`, text, buttons: ["Share"], act: setShared(id, true) });
    },
    unshare({ id, name }) {
        const text = "It is taken out of other people's chats.";
        return ask({ title: `Stop sharing “${name}”?`, text, buttons: ["Stop sharing"], act: setShared(id, false) });
    },
};

// A folder becomes a collection, with a chat of its own.
async function takeFiles(entries, folder) {
    try {
        if (!folder) return await upload(entries, `chats/${chatId()}`);
        const [from, id] = [chatId(), await uploadAsCollection(entries, folder)];
        if (from === chatId()) await openNew(`collection=${id}`);
    } catch (error) {
        tell(error.message);
    }
}

function pressKey(event) {
    const key = event.key?.toLowerCase();
    const isCommand = event.ctrlKey || event.metaKey;
    if (find("dialog[open]") || event.isComposing) return;
    if (isCommand && event.shiftKey && key === "o") perform("new");
    else if (isCommand && key === "k") root.classList.add("has-menu"), find("#search").focus();
    else if (["enter", " "].includes(key) && event.target.matches('[data-action][role="button"]')) event.target.click();
    else if (key === "escape") return escape(event.target);
    else return;
    event.preventDefault();
}

// In a search box, Esc only leaves the search.
function escape(target) {
    if (options.isOpen()) options.close();
    else if (target.matches("#search")) target.value || closeMenu();
    else if (root.matches(".has-menu") && find("#veil").checkVisibility()) closeMenu(), find('#header [data-action="menu"]').focus();
    else if (paneDocument()) closePane();
    else if (isAnswering()) perform("stop");
}

export async function start(trigger) {
    // Gradio mounts its components one by one.
    const needed = ["#question textarea", "#stop", "#send", "#passage", "#mentions", "#find", "#alert", "#history", "#live", "#header", "#cancel", "#refusal", "#options textarea"];
    while (!needed.every(find)) await new Promise((go) => setTimeout(go, 20));
    dispatchEvent(new Event("chatcore-theme"));
    perform = handleActions({ ...actions, ...startPicking(takeFiles), options: options.startOptions(trigger) }, closeMenu);
    document.addEventListener("keydown", pressKey);
    addEventListener("chatcore-chat", clearUploadNotes);
    find("#search").addEventListener("input", search);
    find("#stop").addEventListener("click", () => (perform("stop"), find("#send").focus()));
    for (const begin of [startComposer, startScrolling, startPane, startCitations]) begin();
    await startChat().catch((error) => tell(error.message));
    root.classList.add("is-started");
}
