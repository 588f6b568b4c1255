// The Library's pages: all collections, and the files of one.
import { ask } from "./dialog.js";
import { find, parse, rememberFocus } from "./dom.js";
import { startPicking } from "./picking.js";
import { call, handleActions, tell } from "./server.js";
import { upload, uploadAsCollection } from "./uploads.js";

const { collection: id, name } = find("[data-collection]")?.dataset ?? {};
const path = `collections/${id}`;

// A reload would take away what the page has just said.
async function refresh() {
    const page = parse(await (await fetch(location.href)).text());
    const giveFocusBack = rememberFocus();
    find("#listing").replaceChildren(...page.querySelector("#listing").childNodes);
    giveFocusBack();
}

async function take(entries, folder) {
    try {
        if (!find(".drop")) throw new Error("Files cannot be added to this collection here.");
        // Two folders may hold files of the same name.
        const below = folder && folder !== name ? entries.map((each) => ({ ...each, path: `${folder}/${each.path}` })) : entries;
        await (id ? upload(below, path) : uploadAsCollection(entries, folder));
        await refresh();
    } catch (error) {
        tell(error.message);
    }
}

async function change(question, act) {
    if (await ask({ ...question, act })) location.reload();
}

const setShared = (is_shared) => () => call("PUT", `${path}/shared`, { is_shared });

handleActions({
    ...startPicking(take),
    async chat({ id }) {
        tell("Opening the files…", false);
        location.assign(`./#${await call("POST", `chats?collection=${id}`)}`);
        tell("");
    },
    rename: () => change({ title: "Rename this collection", buttons: ["Rename"], field: { value: name, maxLength: 200 } }, ({ text }) => call("PUT", `${path}/name`, { name: text })),
    share() {
        const text = "Everybody here can then read its files, download them and ask about them, and also those that you add later.";
        return change({ title: `Share “${name}” with the room?`, text, buttons: ["Share"] }, setShared(true));
    },
    unshare: () => change({ title: `Stop sharing “${name}”?`, text: "Its files are taken out of other people's chats.", buttons: ["Stop sharing"] }, setShared(false)),
    async delete() {
        const text = "Its files are deleted from Chatcore, unless you have also added them elsewhere. Chats keep their messages.";
        if (await ask({ title: `Delete “${name}” for good?`, text, buttons: ["Delete"], act: () => call("DELETE", path) })) location.replace("./library");
    },
    async remove({ name }) {
        const act = () => call("DELETE", `${path}/documents?${new URLSearchParams({ name })}`);
        if (await ask({ title: `Remove “${name}”?`, buttons: ["Remove"], act })) await refresh();
    },
});
