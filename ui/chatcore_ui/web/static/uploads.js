// Sends files into a chat, one after the other.
import { ask } from "./dialog.js";
import { find } from "./dom.js";
import { Refusal, tell } from "./server.js";

let last; // Gives the errors of all uploads since there was none under way
let numRunning = 0;

export const isUploading = () => numRunning > 0;

// Whether all that are now under way arrive
export const uploadsEnd = async () => !(await errorsSoFar()).length;

const errorsSoFar = () => (numRunning ? last : []);

export function upload(files, chatId, onArrival) {
    const earlier = errorsSoFar();
    numRunning += 1;
    last = (async () => {
        const errors = [...(await earlier)];
        for (const file of files) await send(file, chatId).then(onArrival, (error) => errors.push(error.message));
        numRunning -= 1;
        tell(errors.join("\n"));
        return errors;
    })();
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

// Not by fetch, which tells nothing of its progress
function post(file, chatId, password) {
    tell(`Opening ${file.name}…`, false);
    return new Promise((resolve, reject) => {
        const request = new XMLHttpRequest();
        request.open("POST", `/page/chats/${chatId}/documents?${new URLSearchParams({ name: file.name })}`);
        request.setRequestHeader("X-Password", encodeURIComponent(password));
        request.upload.onprogress = ({ loaded, total }) =>
            tell(loaded < total ? `Sending ${file.name}: ${Math.floor((100 * loaded) / total)}%` : `Opening ${file.name}…`, false);
        request.onloadend = () => (request.status === 200 ? resolve() : reject(new Refusal(request.status, request.responseText)));
        request.send(file);
    });
}
