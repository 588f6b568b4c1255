// The pane beside the chat: a passage in its page or table, and the mentions of a word.
import { find, rememberFocus } from "./dom.js";
import { call } from "./server.js";
import { follow } from "./stream.js";

const FIND_MILLISECONDS = 150;
const words = () => find("#find :is(input, textarea)");
let [numOpened, numSearches] = [0, 0]; // A reply that a later request has overtaken is dropped.
let giveFocusBack, timer;

export const paneDocument = () => find(".pane")?.dataset.document;

export function startPane() {
    words().addEventListener("input", () => (clearTimeout(timer), (timer = setTimeout(showMentions, FIND_MILLISECONDS))));
}

export async function openPane(passage) {
    const [number, before] = [++numOpened, paneDocument()];
    const isFromChat = !document.activeElement.closest("#pane");
    if (isFromChat) giveFocusBack = rememberFocus();
    const html = await call("GET", `passages/${passage}`);
    if (number !== numOpened) return;
    find("#passage").innerHTML = html;
    if (!document.activeElement.closest("#pane")) find(".pane .sheet").focus({ preventScroll: true });
    // The stream tells when the document is withdrawn.
    if (paneDocument() !== before) follow(), showMentions();
    await revealPassage();
}

export function closePane() {
    const hadFocus = document.activeElement.closest("#pane");
    numOpened += 1;
    numSearches += 1;
    for (const name of ["passage", "mentions"]) find(`#${name}`).replaceChildren();
    if (hadFocus) giveFocusBack?.();
}

export function zoomPicture() {
    find(".pane .picture").classList.toggle("is-toggled");
    revealPassage();
}

async function showMentions() {
    const [number, query] = [++numSearches, new URLSearchParams({ words: words().value.slice(0, 1000) })];
    const html = words().value ? await call("GET", `documents/${paneDocument()}/mentions?${query}`).catch(() => "") : "";
    if (number === numSearches) find("#mentions").innerHTML = html;
}

async function revealPassage() {
    const sheet = find(".pane .sheet");
    const [picture, row] = [sheet.querySelector("img"), sheet.querySelector(".cited")];
    if (row) return row.scrollIntoView({ block: "center" });
    if (sheet.querySelector(".overview")) return;
    await picture?.decode().catch(() => {});
    const top = picture ? picture.dataset.top * picture.height : sheet.querySelector("mark")?.offsetTop;
    // A picture that is too wide to fit starts past its page's margin.
    if (picture) picture.parentElement.scrollLeft = picture.width / 20;
    sheet.scrollTop = (top ?? 0) - sheet.clientHeight / 3;
}
