// Draws the engine page, once a second while it is in view.
import { find, make } from "./dom.js";

const TIERS = ["pool", "host", "disk"];
const NUM_CELLS = 24 * 16;
const MAX_ROWS = 40;
const count = (number) => Math.round(number).toLocaleString("en");
const total = (entry) => TIERS.reduce((sum, tier) => sum + (entry.blocks[tier] ?? 0), 0);
const order = new Map(); // Each key's number, in order of first sight, so that nothing changes its place or hue
const group = (entry) => order.get(entry.follows) ?? order.get(entry.key);
const hue = (number) => 172 + 137.5 * number;
const recent = [];

// A document has a strong colour, and the chats that follow it paler ones near the same hue.
function colour(entry) {
    const number = order.get(entry.key);
    if (entry.is_document) return `hsl(${hue(number)} 75% 38%)`;
    return `hsl(${hue(group(entry)) + (entry.follows ? ((number * 37) % 70) - 35 : 0)} 62% ${58 + ((number * 7) % 18)}%)`;
}

function arrange(entries) {
    for (const entry of [...entries].sort((a, b) => b.is_document - a.is_document)) {
        if (!order.has(entry.key)) order.set(entry.key, order.size);
    }
    return entries.sort((a, b) => group(a) - group(b) || b.is_document - a.is_document || order.get(a.key) - order.get(b.key));
}

function drawFigures(state) {
    recent.push(state);
    const [first] = recent.length > 3 ? recent.splice(0, 1) : recent;
    const rate = (name) => count(Math.max(0, state[name] - first[name]) / (state.seconds - first.seconds || 1));
    const saved = state.saved_seconds;
    find("#writing").textContent = rate("written_tokens");
    find("#reading").textContent = rate("prefilled_tokens");
    find("#answering").textContent = count(state.num_writing);
    find("#queued").textContent = count(state.num_queued);
    find("#reuse").textContent = `${Math.floor(100 * state.reuse_ratio)}%`;
    find("#saved").textContent = saved < 120 ? `${count(saved)} s` : saved < 7200 ? `${count(saved / 60)} min` : `${(saved / 3600).toFixed(1)} h`;
}

// All tiers have one scale, which follows what is in use: by capacity a chat would be a speck.
function drawTiers(state, entries) {
    const used = TIERS.map((tier) => entries.reduce((sum, entry) => sum + (entry.blocks[tier] ?? 0), 0));
    const scale = 2 ** Math.ceil(Math.log2(Math.max(NUM_CELLS, ...used) / NUM_CELLS));
    TIERS.forEach((tier, index) => {
        const cells = [];
        let numBlocks = 0;
        for (const entry of entries) {
            numBlocks += entry.blocks[tier] ?? 0;
            const className = entry.num_requests ? "active" : "";
            while (cells.length * scale < numBlocks) cells.push(make("i", { title: entry.name, className, style: `background: ${colour(entry)}` }));
        }
        const capacity = state.capacity[tier];
        while (cells.length < Math.min(NUM_CELLS, capacity / scale)) cells.push(make("i", {}));
        const tokens = (blocks) => count(blocks * state.block_tokens);
        find(`#${tier} .cells`).replaceChildren(...cells);
        find(`#${tier} .amount`).textContent = capacity ? `${tokens(used[index])} of ${tokens(capacity)} tokens; a cell is ${tokens(scale)}` : "Turned off";
    });
}

function drawTable(state, entries) {
    const shown = new Set([...entries].sort((a, b) => !!b.num_requests - !!a.num_requests || total(b) - total(a)).slice(0, MAX_ROWS));
    const rows = entries.filter((entry) => shown.has(entry)).map((entry) => {
        const numChats = entries.filter((other) => other.follows === entry.key && other.is_chat).length;
        const uses = [numChats && `${numChats} chat${numChats > 1 ? "s" : ""}`, entry.num_requests && `${entry.num_requests} running`];
        return make(
            "tr",
            { className: entry.follows && !entry.is_document ? "follows" : "" },
            make("td", {}, make("i", { style: `background: ${colour(entry)}` }), entry.name),
            ...TIERS.map((tier) => make("td", { className: tier }, entry.blocks[tier] ? count(entry.blocks[tier] * state.block_tokens) : "")),
            make("td", {}, uses.filter(Boolean).join(", ")),
        );
    });
    find("tbody").replaceChildren(...rows);
    const hidden = entries.length - rows.length;
    find("#rest").textContent = !entries.length
        ? "Nothing is cached yet. Add a document in the chat, and watch it being read."
        : `Round cells are being used just now.${hidden ? ` ${count(hidden)} smaller entries are not listed.` : ""}`;
}

function drawReplicas({ replicas }) {
    const row = (figures, index) => make("tr", {}, ...[index + 1, ...(figures?.map(count) ?? ["Down"])].map((text) => make("td", {}, text)));
    find("#replicas").hidden = !replicas.length;
    find("#replicas tbody").replaceChildren(...replicas.map(row));
}

async function look() {
    try {
        if (document.hidden) return;
        const response = await fetch("engine/state");
        if (response.status === 401) return location.assign("./");
        const state = await response.json();
        const entries = arrange(state.entries);
        drawFigures(state);
        drawTiers(state, entries);
        drawTable(state, entries);
        drawReplicas(state);
        find("#connection").textContent = "";
    } catch {
        find("#connection").textContent = "· Chatcore cannot be reached. Trying again…";
    } finally {
        setTimeout(look, 1000);
    }
}

look();
