// Asks the user something. It gives the chosen button and the typed text, or null if they cancel.
import { make } from "./dom.js";

export function ask({ title, text, buttons, field }) {
    const input = field && make(field.rows ? "textarea" : "input", { ariaLabel: title, required: true, ...field });
    const choices = buttons.map((name, index) => make("button", { value: name, className: index ? "" : "primary" }, name));
    const cancel = make("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const parts = [make("h2", {}, title), text && make("p", {}, text), input, make("div", { className: "buttons" }, ...choices, cancel)];
    const dialog = make("dialog", { className: "ask", ariaLabel: title }, make("form", { method: "dialog" }, ...parts.filter(Boolean)));
    input?.addEventListener("keydown", (event) => {
        if (!isSending(event)) return;
        event.preventDefault();
        choices[0].click();
    });
    document.body.append(dialog);
    dialog.showModal();
    return new Promise((resolve) => {
        dialog.onclose = () => {
            resolve(dialog.returnValue ? { button: dialog.returnValue, text: input?.value } : null);
            dialog.remove();
        };
    });
}

// An Enter that ends an input method's composition is not meant for us. Safari marks it with 229.
export const isSending = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
