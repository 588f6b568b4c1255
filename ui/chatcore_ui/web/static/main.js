// Starts the chat page, and says what each button and key does.
import { chatId, command, list, openListed, openNew, search, showTurns, startChat } from "./chat.js";
import { copy } from "./clipboard.js";
import { startComposer } from "./composer.js";
import { ask } from "./dialog.js";
import { find, make } from "./dom.js";
import { startScrolling, zoomPicture } from "./scrolling.js";
import { call, tell } from "./server.js";
import { closeMenu, listFrom } from "./sidebar.js";
import { upload } from "./uploads.js";

const root = document.documentElement;
const refresh = () => void (command("refresh"), list());
const download = (path) => make("a", { href: `/page/${path}`, download: "" }).click();
const edits = new Map(); // An edited question is kept here, so that a refusal does not lose it.
let trigger;

// What each `data-action` does, given the button's data and the button. Any other goes to the server.
const actions = {
    new: () => openNew(),
    open: ({ id }) => openListed(id),
    "open-document": ({ id }) => openNew(id),
    "list-from": ({ id, skip }) => (listFrom(id, skip), list()),
    turns: ({ first, revealed }) => showTurns(first, revealed),
    menu: () => root.classList.toggle("has-menu"),
    attach: () => find("#files").click(),
    sample: () => call("POST", `chats/${chatId()}/sample`).then(refresh),
    use: ({ id }) => (command("use", { id }), closeMenu()),
    passage: ({ passage }) => trigger("select", { passage }),
    zoom: zoomPicture,
    options: () => trigger("edit", { chat_id: chatId() }),
    download: ({ id }) => download(`documents/${id}`),
    copy: ({ text }, button) => copy(text ?? "", button),
    "copy-code": (_, button) => copy(button.closest(".code").querySelector("code").textContent, button),
    theme() {
        localStorage.chatcoreTheme = root.dataset.theme === "dark" ? "light" : "dark";
        dispatchEvent(new Event("chatcore-theme"));
    },
    async edit({ id }, button) {
        const value = edits.get(id) ?? button.closest(".turn").querySelector(".question").textContent;
        const text = "The answer so far is kept as another version.";
        const reply = await ask({ title: "Edit the question", text, buttons: ["Ask"], field: { rows: 5, value } });
        if (!reply) return;
        edits.set(id, reply.text);
        command("edit", { id, text: reply.text });
    },
    async export() {
        const text = "Markdown has the version that you see. JSON has every version.";
        const reply = await ask({ title: "Export this chat", text, buttons: ["Markdown", "JSON", "All chats"] });
        const form = { Markdown: "md", JSON: "json" }[reply?.button];
        if (reply) download(form ? `chats/${chatId()}/export?form=${form}` : "export");
    },
    async rename({ id, name }) {
        const reply = await ask({ title: "Rename this chat", buttons: ["Rename"], field: { value: name, maxLength: 200 } });
        if (reply) await call("PUT", `chats/${id}/title`, { title: reply.text }).then(list);
    },
    async delete({ id, name }) {
        if (!(await ask({ title: `Delete “${name}” for good?`, buttons: ["Delete"] }))) return;
        if (id === chatId()) await openNew("", true);
        await call("DELETE", `chats/${id}`).then(list);
    },
    async "delete-document"({ id, name }) {
        const text = "Its chats keep their messages, but go on without it.";
        if (await ask({ title: `Delete “${name}” for good?`, text, buttons: ["Delete"] })) await call("DELETE", `documents/${id}`).then(refresh);
    },
    async share({ id, name }) {
        const text = "Everybody here can then read it, download it and ask about it. Your chats stay private.";
        if (await ask({ title: `Share “${name}” with the room?`, text, buttons: ["Share"] })) await setShared(id, true);
    },
    async unshare({ id, name }) {
        const text = "It is taken out of other people's chats.";
        if (await ask({ title: `Stop sharing “${name}”?`, text, buttons: ["Stop sharing"] })) await setShared(id, false);
    },
};

const setShared = (id, is_shared) => call("PUT", `documents/${id}/shared`, { is_shared }).then(refresh);

async function perform(action, button) {
    try {
        tell("");
        const data = { ...button?.dataset };
        await (action in actions ? actions[action](data, button) : command(action, data));
    } catch (error) {
        closeMenu();
        tell(error.message);
    }
}

function pressKey(event) {
    const key = event.key?.toLowerCase();
    const isCommand = event.ctrlKey || event.metaKey;
    if (find("dialog[open]")) return;
    if (isCommand && event.shiftKey && key === "o") perform("new");
    else if (isCommand && key === "k") root.classList.add("has-menu"), find("#search").focus();
    else if (["enter", " "].includes(key) && event.target.matches("div[data-action]")) event.target.click();
    else if (key === "escape") closeOrStop();
    else return;
    event.preventDefault();
}

function closeOrStop() {
    if (root.matches(".has-options, .has-menu")) root.classList.remove("has-options", "has-menu");
    else if (find(".pane")) perform("passage");
    else if (find(".is-answering")) perform("stop");
}

function takeFiles() {
    const take = (files) => files.length && upload([...files], chatId(), refresh);
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    find("#files").addEventListener("change", ({ target }) => (take(target.files), (target.value = "")));
    addEventListener("dragover", (event) => hasFiles(event) && (event.preventDefault(), root.classList.add("is-dropping")));
    addEventListener("dragleave", () => root.classList.remove("is-dropping"));
    addEventListener("drop", (event) => {
        root.classList.remove("is-dropping");
        if (hasFiles(event)) event.preventDefault(), take(event.dataTransfer.files);
    });
}

export async function start(gradioTrigger) {
    // Gradio mounts its components one by one.
    const needed = ["#question textarea", "#stop", "#passage", "#alert", "#history", "#saved"];
    while (!needed.every(find)) await new Promise((go) => setTimeout(go, 20));
    trigger = gradioTrigger;
    dispatchEvent(new Event("chatcore-theme"));
    document.addEventListener("click", ({ target }) => {
        const button = target.closest("[data-action]");
        if (button) perform(button.dataset.action, button);
    });
    document.addEventListener("keydown", pressKey);
    addEventListener("chatcore-options", ({ detail: isOpen }) => {
        root.classList.toggle("has-options", isOpen);
        isOpen ? find("#options textarea").focus() : command("refresh");
    });
    find("#search").addEventListener("input", search);
    takeFiles();
    startComposer();
    startScrolling(() => (find("#notice .notice") || edits.clear(), list()));
    await startChat(trigger).catch((error) => tell(error.message));
}
