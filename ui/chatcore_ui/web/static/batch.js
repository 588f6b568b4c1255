// A job's page: it shows the fields for the chosen kind of work, and follows a run.
import { find } from "./dom.js";

const form = find("form.job");
const status = find("#progress");
const bar = find("progress");
const kind = form.querySelector('[name="kind"]');

function showFields() {
    for (const label of form.querySelectorAll(".classify, .extract, .ask")) label.hidden = !label.classList.contains(kind.value);
}

async function follow() {
    try {
        const job = await (await fetch(`${location.pathname}/progress`)).json();
        if (job.state !== "running") return location.replace(location.pathname);
        [status.textContent, bar.value] = [job.text, job.share];
    } catch {
        status.textContent = "Chatcore cannot be reached. The job goes on when it runs again.";
    }
    setTimeout(follow, 1000);
}

form.addEventListener("submit", (event) => {
    const { dataset, value } = event.submitter;
    if (dataset.question && !confirm(dataset.question)) event.preventDefault();
    if (value === "try") status.textContent = "Trying five rows…";
});
kind?.addEventListener("change", showFields);
if (kind) showFields();
if (bar) follow();
