// Copies text, on plain HTTP too, where there is no navigator.clipboard.
import { make } from "./dom.js";

export async function copy(text, button) {
    try {
        await navigator.clipboard.writeText(text);
    } catch {
        const area = make("textarea", { value: text, readOnly: true });
        area.style = "position: fixed; opacity: 0";
        document.body.append(area);
        area.select();
        area.setSelectionRange(0, text.length); // For iOS
        const isCopied = document.execCommand("copy");
        area.remove();
        button.focus();
        if (!isCopied) throw new Error("This browser does not let the page copy. Select the text instead.");
    }
    const show = (name) => button.querySelector("use").setAttribute("href", new URL(`icons.svg#${name}`, import.meta.url));
    show("done");
    setTimeout(show, 1500, "copy");
}
