// Calls to the server's own routes, and the line in which the page tells what went wrong.
import { find, make } from "./dom.js";

export class Refusal extends Error {
    constructor(status, text) {
        let error;
        try {
            const body = JSON.parse(text);
            error = body.error ?? { message: body.detail?.[0]?.msg ?? body.detail };
        } catch {
            error = { message: text };
        }
        const isAnswered = status && ![502, 503, 504].includes(status); // Those are a proxy's.
        super(isAnswered ? error.message : "Chatcore cannot be reached. Check the network and that it is running.");
        Object.assign(this, { code: error.code, status: isAnswered ? status : 0 });
        if (status === 401) location.assign("./sign-in");
    }
}

export async function send(method, path, body, signal) {
    const options = body ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : {};
    const response = await fetch(`page/${path}`, { method, signal, cache: "no-store", ...options }).catch(() => {
        throw new Refusal(0, "");
    });
    if (!response.ok) throw new Refusal(response.status, await response.text());
    return response;
}

export const call = async (...request) => (await send(...request)).json();

export function tell(text, isError = true, place = "#alert") {
    const line = make("div", { className: isError ? "notice" : "done" }, text);
    line.setAttribute("role", isError ? "alert" : "status");
    if (find(place).textContent !== text) find(place).replaceChildren(...(text ? [line] : []));
}

// Runs each `data-action` that is clicked, given the button's data and the button, and tells of a failure.
export function handleActions(actions, onFailure = () => {}) {
    async function perform(action, button) {
        try {
            tell("");
            await actions[action]({ ...button?.dataset }, button);
        } catch (error) {
            onFailure();
            tell(error.message);
        }
    }
    document.addEventListener("click", ({ target }) => {
        const button = target.closest("[data-action]");
        if (button) perform(button.dataset.action, button);
    });
    return perform;
}
