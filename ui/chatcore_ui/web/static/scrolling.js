// Keeps the newest words, and a passage that was opened, in view.
import { find, observe } from "./dom.js";

let isAtEnd = true;
let awaitedTurn; // Its number

// Scrolls to the turn once its page has come. With null, the view keeps to the chat's end.
export function revealTurn(number) {
    [awaitedTurn, isAtEnd] = [number, number === null];
}

// Returns whether the turn is on the page.
export function scrollToTurn(number) {
    const turn = find(`.turn[data-number="${number}"]`);
    turn?.scrollIntoView();
    if (turn) awaitedTurn = undefined;
    return turn !== null;
}

export function zoomPicture() {
    find(".pane .picture").classList.toggle("is-toggled");
    revealPassage();
}

export function startScrolling(onChatChange) {
    const messages = find("#messages");
    let top = 0;
    messages.addEventListener("scroll", () => {
        const isNear = messages.scrollHeight - messages.scrollTop - messages.clientHeight < 40;
        isAtEnd = isNear || (isAtEnd && messages.scrollTop >= top);
        top = messages.scrollTop;
    });
    observe(messages, () => isAtEnd && (messages.scrollTop = messages.scrollHeight));
    keepThoughtOpen(find("#live"));
    observe(find("#history"), () => (scrollToTurn(awaitedTurn), onChatChange()));
    observe(find("#passage"), revealPassage);
}

// Each update would fold the model's thinking again.
function keepThoughtOpen(live) {
    let isOpen = false;
    live.addEventListener("click", ({ target }) => target.closest(".thought summary") && (isOpen = !target.closest(".thought").open));
    observe(live, () => isOpen && live.querySelector(".thought")?.setAttribute("open", ""));
}

async function revealPassage() {
    const sheet = find(".pane .sheet");
    const picture = sheet?.querySelector("img");
    await picture?.decode().catch(() => {});
    const top = picture ? picture.dataset.top * picture.height : sheet?.querySelector("mark")?.offsetTop;
    // A picture that is too wide to fit starts past its page's margin.
    if (picture) picture.parentElement.scrollLeft = picture.width / 20;
    if (sheet) sheet.scrollTop = (top ?? 0) - sheet.clientHeight / 3;
}
