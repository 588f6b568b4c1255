// The sidebar, and which page of each list it shows.
import { find, morph, parse } from "./dom.js";

const skipped = { chats: 0, documents: 0, shared: 0 };
let turned; // The list whose new page is awaited

export const searchedWords = () => find("#search").value.trim();

// On a narrow screen the sidebar is a menu that lies over the chat.
export const closeMenu = () => document.documentElement.classList.remove("has-menu");

export function listFrom(name, skip) {
    skipped[name] = Number(skip);
    turned = name;
}

// Returns whether any of these lists was on another page.
export function toNewest(...names) {
    const wasTurned = names.some((name) => skipped[name]);
    for (const name of names) skipped[name] = 0;
    return wasTurned;
}

export const listsQuery = () => [["words", searchedWords()], ...Object.entries(skipped).map(([name, skip]) => [`skip_${name}`, skip])];

export function showLists(html) {
    morph(find("#sidebar"), parse(html));
    if (turned) {
        find(`#list-${turned}`)?.scrollIntoView();
        find(`#list-${turned} + ul .name`)?.focus();
    }
    turned = undefined;
}
