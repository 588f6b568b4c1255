// Asks the user something. It gives the chosen button and the typed text, or null if they cancel.
import { make, rememberFocus } from "./dom.js";
import { draft, dropDraft, keepDraft } from "./drafts.js";

// `act` is given the reply. If it fails, the dialog stays open and says why. Typed text is kept as `draftName`.
export function ask({ title, text, buttons, field, content = [], draftName, act = () => {} }) {
    const input = field && make(field.rows ? "textarea" : "input", { ariaLabel: title, required: true, ...field });
    const choices = buttons.map((name, index) => make("button", { value: name, className: index ? "" : "primary" }, name));
    const cancel = make("button", { type: "button", onclick: () => (dropDraft(draftName), dialog.close()) }, "Cancel");
    const refusal = make("div", { className: "notice", role: "alert", hidden: true });
    const parts = [make("h2", {}, title), text && make("p", {}, text), input, ...content, refusal];
    const form = make("form", {}, ...parts.filter(Boolean), make("div", { className: "buttons" }, ...choices, cancel));
    const dialog = make("dialog", { className: "ask", ariaLabel: title }, form);
    const giveFocusBack = rememberFocus();
    let reply = null;
    if (draftName) {
        input.value = draft(draftName) ?? input.value;
        input.oninput = () => keepDraft(draftName, input.value);
    }
    input?.addEventListener("keydown", (event) => {
        if (!isSending(event)) return;
        event.preventDefault();
        choices[0].click();
    });
    form.onsubmit = async (event) => {
        event.preventDefault();
        if (form.ariaBusy === "true") return;
        const given = { button: event.submitter.value, text: input?.value };
        try {
            form.ariaBusy = true;
            await act(given);
            reply = given;
            dropDraft(draftName);
            dialog.close();
        } catch (error) {
            Object.assign(refusal, { hidden: false, textContent: error.message });
        }
        form.ariaBusy = false;
    };
    // What it asks about belongs to the chat that was shown.
    const leave = () => dialog.close();
    addEventListener("hashchange", leave);
    document.body.append(dialog);
    dialog.showModal();
    return new Promise((resolve) => {
        dialog.onclose = () => {
            removeEventListener("hashchange", leave);
            dialog.remove();
            // This event comes after the page is free again, so the focus may already have been moved.
            if (document.activeElement === document.body) giveFocusBack();
            resolve(reply);
        };
    });
}

// An Enter that ends an input method's composition is not meant for us. Safari marks it with 229.
export const isSending = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
