// Sends files into a chat or a collection. Each choice of files has a line of its own, with Cancel.
import { ask } from "./dialog.js";
import { find, make } from "./dom.js";
import { Refusal, call } from "./server.js";

const POLL_MILLISECONDS = 700;
const MAX_TOLD = 5;
const running = new Set(); // Each resolves to whether all of its files have arrived.

export const isUploading = () => running.size > 0;

export const uploadsEnd = async () => (await Promise.all(running)).every(Boolean);

// What was said of earlier uploads stays while any other is under way.
export const clearUploadNotes = () => isUploading() || find("#uploads").replaceChildren();

addEventListener("beforeunload", (event) => isUploading() && event.preventDefault());

// `target` is such as "chats/ID". A chat's files go one by one, since their order is that of its prompt.
export async function upload(entries, target) {
    clearUploadNotes();
    const ended = sendAll(entries, target, target.startsWith("chats") ? 1 : 2);
    running.add(ended);
    return ended.finally(() => running.delete(ended));
}

// Makes a collection of the files, and returns its id.
export async function uploadAsCollection(entries, folder) {
    if (!entries.length) throw new Error(`There is no file in ${folder}.`);
    const name = folder ?? (entries.length > 1 ? `${entries[0].path} and others` : entries[0].path.replace(/\.zip$/i, ""));
    const id = await call("POST", "collections", { name: name.trim().slice(0, 200) || "Folder" });
    await upload(entries, `collections/${id}`);
    return id;
}

async function sendAll(entries, target, numAtOnce) {
    const [errors, notes, waiting, stop] = [[], [], entries.entries(), new AbortController()];
    const text = make("span");
    const line = make("div", { className: "done" }, text, make("button", { className: "small", onclick: () => stop.abort() }, "Cancel"));
    find("#uploads").append(line);
    async function work() {
        for (const [index, entry] of waiting) {
            const show = (step) => (text.textContent = entries.length > 1 ? `${index + 1} of ${entries.length}. ${step}` : step);
            try {
                notes.push(await send(entry, target, show, stop.signal, entries.length === 1 || numAtOnce === 1));
            } catch (error) {
                errors.push(error.message);
                // A bad file stops no other, but a full disk or a lost server would refuse them all.
                if (![undefined, 400, 413].includes(error.status)) stop.abort();
            }
            if (stop.signal.aborted) return;
        }
    }
    await Promise.all(Array.from({ length: numAtOnce }, work));
    const numLeft = [...waiting].length;
    const told = [...new Set([...errors, ...notes.filter(Boolean).flatMap((note) => note.split("\n"))])];
    if (told.length > MAX_TOLD) told.splice(MAX_TOLD, Infinity, `And ${told.length - MAX_TOLD} more.`);
    if (numLeft) told.push(`${numLeft} more ${numLeft > 1 ? "were" : "was"} not sent.`);
    const close = make("button", { className: "small", onclick: () => close.parentElement.remove() }, "Dismiss");
    const properties = errors.length ? { className: "notice", role: "alert" } : { className: "done" };
    told.length ? line.replaceWith(make("div", properties, make("span", {}, told.join("\n")), close)) : line.remove();
    return !errors.length;
}

async function send(entry, target, show, signal, mayAsk) {
    const { maxBytes, limit } = find("#files").dataset;
    if (entry.file.size > maxBytes) throw new Error(`${entry.path} is larger than the limit of ${limit}.`);
    for (let password = ""; ; ) {
        try {
            return await post(entry, target, password, show, signal);
        } catch (error) {
            if (error.code !== "password_needed" || !mayAsk) throw error;
            const field = { type: "password", autocomplete: "off" };
            const reply = await ask({ title: "The file's password", text: error.message, buttons: ["Open"], field });
            if (!reply) throw error;
            password = reply.text;
        }
    }
}

// This uses XMLHttpRequest, because fetch reports no upload progress.
function post({ file, path: name }, target, password, show, signal) {
    const id = Math.random().toString(36).slice(2);
    const request = new XMLHttpRequest();
    let isOver = false;
    const poll = async () => {
        const step = isOver ? "" : await call("GET", `uploads/${id}`).catch(() => "");
        if (isOver) return;
        if (step) show(`Reading ${name}: ${step}`);
        setTimeout(poll, POLL_MILLISECONDS);
    };
    show(`Opening ${name}…`);
    return new Promise((resolve, reject) => {
        const cancel = async () => {
            await call("DELETE", `uploads/${id}`).catch(() => {});
            reject(new Error(`${name} was cancelled.`));
            request.abort();
        };
        signal.addEventListener("abort", cancel);
        request.open("POST", `page/${target}/documents?${new URLSearchParams({ name, upload_id: id })}`);
        request.setRequestHeader("X-Password", encodeURIComponent(password));
        request.upload.onprogress = ({ loaded, total }) =>
            show(loaded < total ? `Sending ${name}: ${Math.floor((100 * loaded) / total)}%` : `Opening ${name}…`);
        request.upload.onload = () => setTimeout(poll, POLL_MILLISECONDS);
        request.onloadend = () => {
            isOver = true;
            signal.removeEventListener("abort", cancel);
            if (request.status === 200) resolve(JSON.parse(request.responseText));
            else reject(new Refusal(request.status, request.responseText));
        };
        request.send(file);
    });
}
