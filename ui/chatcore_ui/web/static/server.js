// Calls to the server's own routes, and the line in which the page tells what went wrong.
import { find, make } from "./dom.js";

export class Refusal extends Error {
    constructor(status, text) {
        let error;
        try {
            const body = JSON.parse(text);
            error = body.error ?? { message: body.detail };
        } catch {
            error = { message: text };
        }
        super(status ? error.message : "Chatcore cannot be reached. Check the network and that it is running.");
        this.code = error.code;
        if (status === 401) location.assign("/");
    }
}

export async function call(method, path, body, signal) {
    const options = body ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : {};
    const response = await fetch(`/page/${path}`, { method, signal, ...options }).catch(() => {
        throw new Refusal(0, "");
    });
    if (!response.ok) throw new Refusal(response.status, await response.text());
    return response.json();
}

// `text` may also be a list of elements.
export function tell(text, isError = true) {
    const line = make("div", { className: isError ? "notice" : "done" }, ...[text].flat());
    if (isError) line.setAttribute("role", "alert");
    find("#alert").replaceChildren(...(text ? [line] : []));
}
