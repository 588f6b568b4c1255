// Keeps the newest words, or the turn that was asked for, in view.
import { find } from "./dom.js";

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

export function keepInView(hasNewHistory) {
    const messages = find("#messages");
    if (isAtEnd && find(".turn")) messages.scrollTop = messages.scrollHeight;
    if (hasNewHistory) scrollToTurn(awaitedTurn);
}

export function startScrolling() {
    const messages = find("#messages");
    let top = 0;
    messages.addEventListener("scroll", () => {
        const isNear = messages.scrollHeight - messages.scrollTop - messages.clientHeight < 40;
        isAtEnd = isNear || (isAtEnd && messages.scrollTop >= top);
        top = messages.scrollTop;
    });
}
