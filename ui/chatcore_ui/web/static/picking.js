// Takes the files that a user chooses or drops, each with its path.
import { find } from "./dom.js";

const HIDDEN = /(?:^|\/)(?:\.|~\$|__MACOSX\/|Thumbs\.db$|desktop\.ini$)/;
const root = document.documentElement;

// `take` is given the files as {file, path}, and the name of the folder that they came in, if any.
export function startPicking(take) {
    function takeFolder(entries) {
        const tops = new Set(entries.map(({ path }) => path.split("/")[0]));
        const [top] = tops;
        const inside = entries.map(({ file, path }) => ({ file, path: tops.size > 1 ? path : path.slice(top.length + 1) }));
        take(inside.filter(({ path }) => !HIDDEN.test(path)).sort((a, b) => a.path.localeCompare(b.path, undefined, { numeric: true })), top ?? "Folder");
    }
    const takeFiles = (files) => files.length && take([...files].map((file) => ({ file, path: file.name })));
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    find("#files").addEventListener("change", ({ target }) => (takeFiles(target.files), (target.value = "")));
    addEventListener("dragover", (event) => hasFiles(event) && (event.preventDefault(), root.classList.add("is-dropping")));
    addEventListener("dragleave", () => root.classList.remove("is-dropping"));
    addEventListener("drop", async (event) => {
        root.classList.remove("is-dropping");
        if (!hasFiles(event)) return;
        event.preventDefault();
        const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
        if (entries.some((entry) => entry.isDirectory)) takeFolder((await Promise.all(entries.map(filesBelow))).flat());
        else takeFiles(event.dataTransfer.files);
    });
    return {
        attach: () => find("#files").click(),
        "attach-folder"() {
            const picker = find("#folder").content.firstElementChild.cloneNode();
            picker.oncancel = () => picker.remove();
            picker.onchange = () => (takeFolder([...picker.files].map((file) => ({ file, path: file.webkitRelativePath }))), picker.remove());
            document.body.append(picker);
            picker.click();
        },
    };
}

async function filesBelow(entry) {
    const path = entry.fullPath.slice(1);
    // A file that cannot be opened is sent empty, so that it is named among the problems.
    if (entry.isFile) return [{ file: await new Promise((go) => entry.file(go, () => go(new File([], entry.name)))), path }];
    const [reader, found] = [entry.createReader(), []];
    // A reader gives only so many entries at a time.
    for (let some; (some = await new Promise((go) => reader.readEntries(go, () => go([])))).length; ) found.push(...some);
    return (await Promise.all(found.filter(({ name }) => !name.startsWith(".")).map(filesBelow))).flat();
}
