// What was typed and is not saved yet. It outlives a reload, and never leaves this tab.
const kept = new Map(); // This holds what the browser's storage has no room for.
const key = (name) => `chatcore-draft ${name}`;

export const draft = (name) => kept.get(name) ?? sessionStorage.getItem(key(name));

export function keepDraft(name, text) {
    dropDraft(name);
    try {
        sessionStorage.setItem(key(name), text);
    } catch {
        kept.set(name, text);
    }
}

export function dropDraft(name) {
    kept.delete(name);
    sessionStorage.removeItem(key(name));
}
