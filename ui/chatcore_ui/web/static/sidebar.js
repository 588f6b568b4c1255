// The sidebar, and which page of each list it shows.
import { find } from "./dom.js";

const skipped = { chats: 0, documents: 0, shared: 0 };
let known = ""; // The digest of what is shown, so that the server need not send it again
let turned; // The list whose new page is awaited

export const searchedWords = () => find("#search").value.trim();

// On a narrow screen the sidebar is a menu that lies over the chat.
export const closeMenu = () => document.documentElement.classList.remove("has-menu");

export function listFrom(name, skip) {
    skipped[name] = skip;
    turned = name;
}

export function toNewest(...names) {
    for (const name of names) skipped[name] = 0;
}

export function listsQuery() {
    const skips = Object.entries(skipped).map(([name, skip]) => [`skip_${name}`, skip]);
    return new URLSearchParams([["words", searchedWords()], ["known", known], ...skips]);
}

export function showLists(html, digest) {
    const sidebar = find("#sidebar");
    const top = sidebar.querySelector(".lists")?.scrollTop ?? 0;
    const { action, id } = sidebar.contains(document.activeElement) ? document.activeElement.dataset : {};
    [sidebar.innerHTML, known] = [html, digest];
    sidebar.querySelector(".lists").scrollTop = top;
    if (turned) {
        sidebar.querySelector(`#list-${turned}`)?.scrollIntoView();
        sidebar.querySelector(`#list-${turned} + ul .name`)?.focus();
    } else {
        sidebar.querySelector(`[data-action="${action}"][data-id="${id}"]`)?.focus();
    }
    turned = undefined;
}
