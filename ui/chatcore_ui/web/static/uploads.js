// Sends files into a chat. Those chosen together go in their order, and wait for no others.
import { ask } from "./dialog.js";
import { find, make } from "./dom.js";
import { Refusal, call, tell } from "./server.js";

// The uploads since there was none under way. Each gives its errors and its notes.
let batches = [];
let numRunning = 0;
const POLL_MILLISECONDS = 700;

export const isUploading = () => numRunning > 0;

// Resolves to whether all the uploads now under way have arrived.
export const uploadsEnd = async () => (await Promise.all(batches)).every(({ errors }) => !errors.length);

export async function upload(files, chatId, onArrival) {
    numRunning += 1;
    const batch = sendAll(files, chatId, onArrival);
    batches.push(batch);
    let ended = [await batch];
    if (--numRunning === 0) ended = await Promise.all(batches.splice(0));
    const [errors, notes] = ["errors", "notes"].map((kind) => ended.flatMap((each) => each[kind]));
    if (errors.length || !numRunning) tell([...errors, ...notes].join("\n"), errors.length > 0);
}

async function sendAll(files, chatId, onArrival) {
    const [errors, notes] = [[], []];
    for (const file of files) {
        await send(file, chatId).then(
            (note) => (note && notes.push(note), onArrival()),
            (error) => errors.push(error.message),
        );
    }
    return { errors, notes };
}

async function send(file, chatId) {
    const { maxBytes, limit } = find("#files").dataset;
    if (file.size > maxBytes) throw new Error(`${file.name} is larger than the limit of ${limit}.`);
    for (let password = ""; ; ) {
        try {
            return await post(file, chatId, password);
        } catch (error) {
            if (error.code !== "password_needed") throw error;
            const field = { type: "password", autocomplete: "off" };
            const reply = await ask({ title: "The file's password", text: error.message, buttons: ["Open"], field });
            if (!reply) throw error;
            password = reply.text;
        }
    }
}

// This uses XMLHttpRequest, because fetch reports no upload progress.
function post(file, chatId, password) {
    const id = Math.random().toString(36).slice(2);
    const path = `chats/${chatId}/uploads/${id}`;
    const request = new XMLHttpRequest();
    const [text, cancel] = [make("span"), make("button", { className: "small" }, "Cancel")];
    let isOver = false;
    const show = (step) => {
        text.textContent = `${step} `;
        // Putting the button back would swallow a click that is under way.
        if (!text.isConnected) tell([text, cancel], false);
    };
    const poll = async () => {
        const step = isOver ? "" : await call("GET", path).catch(() => "");
        if (isOver) return;
        if (step) show(`Reading ${file.name}: ${step}`);
        setTimeout(poll, POLL_MILLISECONDS);
    };
    show(`Opening ${file.name}…`);
    return new Promise((resolve, reject) => {
        cancel.onclick = async () => {
            await call("DELETE", path).catch(() => {});
            reject(new Error(`${file.name} was cancelled.`));
            request.abort();
        };
        request.open("POST", `/page/chats/${chatId}/documents?${new URLSearchParams({ name: file.name, upload_id: id })}`);
        request.setRequestHeader("X-Password", encodeURIComponent(password));
        request.upload.onprogress = ({ loaded, total }) =>
            show(loaded < total ? `Sending ${file.name}: ${Math.floor((100 * loaded) / total)}%` : `Opening ${file.name}…`);
        request.upload.onload = () => setTimeout(poll, POLL_MILLISECONDS);
        request.onloadend = () => {
            isOver = true;
            if (request.status === 200) resolve(JSON.parse(request.responseText));
            else reject(new Refusal(request.status, request.responseText));
        };
        request.send(file);
    });
}
