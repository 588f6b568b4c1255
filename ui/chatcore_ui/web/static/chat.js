// The open chat, whose id is in the address, and the lists beside it.
import { find } from "./dom.js";
import { revealTurn, scrollToTurn } from "./scrolling.js";
import { call, tell } from "./server.js";
import { closeMenu, listsQuery, searchedWords, showLists, toNewest } from "./sidebar.js";

const POLL_MILLISECONDS = 4000;
const ECHO_MILLISECONDS = 1000;
const SEARCH_MILLISECONDS = 150;
const MAX_SHOWN_DOCUMENTS = 200;
const ASKING = ["ask", "suggest", "edit", "regenerate"];
let trigger, timer;
let awaitedEcho; // A timer
let firstTurn = ""; // The shown page of turns begins here. It is empty for the last page.
let numCommands = 0;
let numPolls = 0;
let isCutOff = false;

export const chatId = () => location.hash.match(/^#([0-9a-f]{32})$/)?.[1] ?? "";

// Sends a command through Gradio's queue, which then streams the chat into the page. Returns its number.
export function command(action, details = {}) {
    if (action === "branch") firstTurn = find(".turn").dataset.number; // The switched turn must stay on the page.
    if (ASKING.includes(action)) {
        aimAt(null);
        toNewest("chats"); // Asking moves this chat to the top.
    }
    send(action, details);
    clearTimeout(awaitedEcho);
    awaitedEcho = setTimeout(() => ((awaitedEcho = undefined), catchUp()), ECHO_MILLISECONDS);
    return numCommands;
}

function send(action, details) {
    trigger("submit", { ...details, action, number: ++numCommands, chat_id: chatId(), first: firstTurn });
}

// Gradio can lose an event's stream. The page is then behind its last command, or the server's state.
function catchUp(state) {
    if (awaitedEcho) return;
    const lacksEcho = Number(find("#echo i")?.textContent ?? 0) < numCommands;
    const isOtherVersion = state && state.version !== find("#header .bar")?.dataset.version;
    const missedEnd = state && !state.is_answering && find(".is-answering");
    if (lacksEcho || isOtherVersion || missedEnd) send("refresh");
}

// Makes the next update begin with this turn, or with null show the chat's end.
function aimAt(turn) {
    firstTurn = turn ?? "";
    revealTurn(turn);
}

export function showTurns(first, revealed) {
    firstTurn = first;
    revealTurn(revealed);
    command("refresh");
}

export async function startChat(gradioTrigger) {
    trigger = gradioTrigger;
    addEventListener("hashchange", () => show());
    // A phone that slept has lost its stream.
    document.addEventListener("visibilitychange", () => document.hidden || (command("refresh"), list()));
    await show();
}

// Opens a chat from the sidebar. During a search, it opens at the turn that matches.
export async function openListed(id) {
    const words = searchedWords();
    const turn = words ? await call("GET", `chats/${id}/match?${new URLSearchParams({ words })}`) : null;
    if (id === chatId() && scrollToTurn(turn)) return closeMenu();
    await open(id, { turn });
}

export const openNew = async (about = "", replaces) => open(await call("POST", `chats?about=${about}`), { replaces });

function open(id, { replaces = !chatId(), turn }) {
    if (id !== chatId()) history[replaces ? "replaceState" : "pushState"](null, "", `#${id}`);
    return show(turn);
}

async function show(turn = null) {
    if (!chatId()) return openNew();
    closeMenu();
    if (find(".pane")) trigger("select", {});
    aimAt(turn);
    command("open");
    sessionStorage.chatcoreChat = chatId(); // The other pages link back to it.
    if (matchMedia("(pointer: fine)").matches) find("#question textarea").focus();
    await list();
}

// A search may read every message, so it waits until the typing pauses.
export function search() {
    toNewest("chats", "documents", "shared");
    clearTimeout(timer);
    numPolls += 1;
    timer = setTimeout(list, SEARCH_MILLISECONDS);
}

export const list = () => look(`lists?${listsQuery()}&chat=${chatId()}`);

// For the same reason a search is not repeated unasked.
const poll = () => (searchedWords() && !isCutOff ? look(`state?chat=${chatId()}`) : list());

// The documents that this tab quotes, beginning with the one in the pane
function shownDocuments() {
    const links = document.querySelectorAll("#history [data-passage]");
    const ids = [find(".pane")?.dataset.document, ...[...links].map((link) => link.dataset.passage.slice(0, 32))];
    return [...new Set(ids.filter(Boolean))].slice(0, MAX_SHOWN_DOCUMENTS);
}

// Another tab, or another user, may have changed what this one shows.
async function look(path) {
    clearTimeout(timer);
    const number = ++numPolls;
    const state = await call("GET", `${path}&shown=${shownDocuments().join("+")}`, null, AbortSignal.timeout?.(5 * POLL_MILLISECONDS)).catch((error) => error);
    if (number !== numPolls) return;
    if (!document.hidden) timer = setTimeout(poll, POLL_MILLISECONDS);
    if (state instanceof Error) return (isCutOff = true), tell(state.message);
    if (isCutOff) tell("");
    if (state.html) showLists(state.html, state.digest);
    if (state.withdrawn.includes(find(".pane")?.dataset.document)) {
        trigger("select", {});
        tell("The document that was open has been deleted, or is shared no longer.", false);
    }
    if (state.version === null) {
        await openNew("", true);
        return tell("There is no such chat. It may have been deleted, so here is a new one.");
    }
    if (isCutOff || state.withdrawn.length) command("refresh");
    else catchUp(state);
    isCutOff = false;
}
