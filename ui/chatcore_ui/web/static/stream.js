// The stream through which the server pushes what this tab shows.
import { send } from "./server.js";

const RETRY_MILLISECONDS = 1500;
const SILENCE_MILLISECONDS = 70_000; // The server sends something every 30 seconds.
// A browser opens only six connections to a server, so the tabs that were used longest ago give theirs up.
const MAX_STREAMS = 3;
const channel = new BroadcastChannel("chatcore-streams");
const tabId = Math.random();
const laterTabs = new Set();
let current, handlers;

export function startStream(given) {
    handlers = given;
    channel.onmessage = ({ data }) => laterTabs.add(data).size >= MAX_STREAMS && close();
    document.addEventListener("visibilitychange", () => (document.hidden ? close() : follow()));
    addEventListener("pagehide", close);
    for (const kind of ["pageshow", "focus", "pointerdown", "keydown", "input"]) addEventListener(kind, () => current === null && follow(), true);
    addEventListener("offline", follow);
    addEventListener("online", follow);
}

function close() {
    current?.abort();
    current = null;
}

// Opens the stream anew, for what the tab is now looking at.
export async function follow() {
    close();
    const own = (current = new AbortController());
    laterTabs.clear();
    channel.postMessage(tabId);
    while (current === own) {
        await read(own).catch((error) => current === own && handlers.onFailure(error));
        await new Promise((go) => setTimeout(go, RETRY_MILLISECONDS));
    }
}

async function read(own) {
    const attempt = new AbortController();
    const giveUp = () => attempt.abort();
    let [silence, rest, isFirst] = [setTimeout(giveUp, SILENCE_MILLISECONDS), "", true];
    own.signal.addEventListener("abort", giveUp, { signal: attempt.signal });
    try {
        const response = await send("GET", `events?${handlers.query()}`, null, attempt.signal);
        const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
        const next = () => reader.read().catch(() => ({ done: true }));
        for (let piece; !(piece = await next()).done && current === own; ) {
            clearTimeout(silence);
            silence = setTimeout(giveUp, SILENCE_MILLISECONDS);
            const events = (rest + piece.value).split("\n\n");
            rest = events.pop();
            for (const event of events) {
                if (current === own) handlers.onParts(JSON.parse(event.slice("data: ".length)), isFirst);
                isFirst = false;
            }
        }
    } finally {
        clearTimeout(silence);
        giveUp();
    }
}
