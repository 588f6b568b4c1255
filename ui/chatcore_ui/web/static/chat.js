// Opens chats, and puts what the server pushes into the page.
import { callChat, chatId } from "./address.js";
import { find, morph, parse, rememberFocus } from "./dom.js";
import { closeMenu, listsQuery, searchedWords, showLists, toNewest } from "./lists.js";
import { closePane, paneDocument } from "./pane.js";
import { keepInView, revealTurn, scrollToTurn } from "./scrolling.js";
import { call, tell } from "./server.js";
import { follow, startStream } from "./stream.js";

const SEARCH_MILLISECONDS = 150;
let firstTurn = null; // The shown page of turns begins here. It is null for the last page.
let pieces = []; // The history's elements, each with the HTML that it was made of
let searchTimer;

export const isAnswering = () => find(".is-answering") !== null;

export async function startChat() {
    startStream({ query, onParts, onFailure: (error) => tell(error.message, true, "#notice") });
    addEventListener("hashchange", () => show().catch((error) => tell(error.message)));
    await show();
}

function query() {
    const shown = [["chat", chatId()], ["first", firstTurn], ["pane", paneDocument()], ...listsQuery()];
    return new URLSearchParams(shown.filter(([, value]) => value !== null && value !== undefined));
}

function onParts(parts, isFirst) {
    if (parts.signed_out) return location.assign("./sign-in");
    if (parts.gone) return replaceGone();
    const [giveFocusBack, wasAnswering] = [rememberFocus(), isAnswering()];
    if (parts.sidebar) showLists(parts.sidebar);
    for (const name of ["header", "live", "notice"]) if (name in parts) morph(find(`#${name}`), parse(parts[name]));
    if (parts.history) showHistory(parts.history);
    if (document.activeElement === document.body) giveFocusBack();
    // What was refused while an answer ran, or while the server was away, may work now.
    if ((wasAnswering && !isAnswering()) || (isFirst && find("#alert").textContent.includes("cannot be reached"))) tell("");
    if (parts.withdrawn && parts.withdrawn === paneDocument()) {
        closePane();
        tell("The document that was open has been deleted, or is shared no longer.", false);
    }
    find("#send").ariaDisabled = isAnswering();
    keepInView("history" in parts);
    if (parts.history) dispatchEvent(new Event("chatcore-history"));
}

// A number stands for that piece of the last history. Pieces that stay are left untouched.
function showHistory(given) {
    const known = new Map(pieces.map(({ html, element }) => [html, element]));
    const htmls = given.map((each) => (typeof each === "number" ? pieces[each].html : each));
    pieces = htmls.map((html) => ({ html, element: known.get(html) ?? parse(html).firstElementChild }));
    const [history, wanted] = [find("#history"), new Set(pieces.map(({ element }) => element))];
    for (const element of [...history.children]) if (!wanted.has(element)) element.remove();
    pieces.forEach(({ element }, index) => history.children[index] === element || history.insertBefore(element, history.children[index] ?? null));
}

async function replaceGone() {
    const typed = find("#question textarea").value;
    await openNew("", true).catch(() => {});
    dispatchEvent(new CustomEvent("chatcore-carry", { detail: typed }));
    tell("There is no such chat. It may have been deleted, so here is a new one.");
}

// Asks in one of its ways, and shows the chat's end.
export async function askBy(method, path, body) {
    revealTurn(null);
    const hasTurned = toNewest("chats"); // Asking moves this chat to the top.
    if (hasTurned || firstTurn !== null) (firstTurn = null), follow();
    await callChat(method, path, body);
}

export function showTurns(first, revealed) {
    firstTurn = first;
    revealTurn(revealed);
    follow();
}

export async function chooseBranch(id) {
    const first = find(".turn").dataset.number; // The switched turn must stay on the page.
    if (first !== firstTurn) (firstTurn = first), follow();
    await callChat("POST", `turns/${id}/branch`);
}

// Opens a chat from the sidebar. During a search, it opens at the turn that matches.
export async function openListed(id) {
    const words = searchedWords();
    const turn = words ? await call("GET", `chats/${id}/match?${new URLSearchParams({ words })}`) : null;
    if (id === chatId() && scrollToTurn(turn)) return closeMenu();
    await open(id, { turn });
}

export const openNew = async (about = "", replaces) => open(await call("POST", `chats?${about}`), { replaces });

function open(id, { replaces = !chatId(), turn }) {
    if (id !== chatId()) history[replaces ? "replaceState" : "pushState"](null, "", `#${id}`);
    return show(turn);
}

async function show(turn = null) {
    if (!chatId()) return openNew();
    closeMenu();
    closePane();
    tell("");
    showTurns(turn, turn);
    sessionStorage.chatcoreChat = chatId(); // The other pages link back to it.
    dispatchEvent(new Event("chatcore-chat"));
    callChat("POST", "typing").catch(() => {});
}

// A search may read every message, so it waits until the typing pauses.
export function search() {
    toNewest("chats", "documents", "shared");
    clearTimeout(searchTimer);
    searchTimer = setTimeout(follow, SEARCH_MILLISECONDS);
}
