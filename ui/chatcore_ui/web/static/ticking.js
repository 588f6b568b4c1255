// The dialog in which files are ticked in and out of a chat.
import { chatId } from "./address.js";
import { ask } from "./dialog.js";
import { make } from "./dom.js";
import { call } from "./server.js";

export async function chooseFiles() {
    const path = `chats/${chatId()}/files`;
    const rows = (await call("GET", path)).map(([id, name, isIn]) => {
        const box = make("input", { type: "checkbox", checked: isIn });
        return { id, isIn, box, name: name.toLowerCase(), label: make("label", { className: "check" }, box, name) };
    });
    const filter = make("input", { type: "search", placeholder: "Find a file", ariaLabel: "Find a file" });
    filter.oninput = () => {
        const words = filter.value.toLowerCase().split(/\s+/);
        for (const { name, label } of rows) label.hidden = !words.every((word) => name.includes(word));
    };
    const tickShown = (text, checked) => {
        const onclick = () => rows.forEach(({ box, label }) => label.hidden || (box.checked = checked));
        return make("button", { type: "button", className: "small", onclick }, text);
    };
    const content = [
        make("div", { className: "row" }, filter, tickShown("All", true), tickShown("None", false)),
        make("div", { className: "ticks" }, ...rows.map(({ label }) => label)),
    ];
    const changed = (isNowIn) => rows.filter(({ isIn, box }) => isIn !== isNowIn && box.checked === isNowIn).map(({ id }) => id);
    const act = () => call("PATCH", path, { added: changed(true), removed: changed(false) });
    await ask({ title: "The files of this chat", content, buttons: ["Use these"], act });
}
