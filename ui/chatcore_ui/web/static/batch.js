// A job's page: it shows the fields for the chosen kind of work, and follows a run.
import { find } from "./dom.js";

const form = find("form.job");
const status = find("#progress");
const bar = find("progress");
const kind = form.querySelector('[name="kind"]');

function showFields() {
    for (const each of form.querySelectorAll(".classify, .extract, .ask")) each.hidden = !each.classList.contains(kind.value);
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
    if (value === "check") status.textContent = "Classifying some of the examples by the others…";
});
// Only the labels that were changed are sent.
find("form.results").addEventListener("input", ({ target }) => (target.name = target.value === target.defaultValue ? "" : target.dataset.name));
// Back must not show a form whose job has since begun.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
form.querySelector('[name="sheet"]')?.addEventListener("change", () => find('[value="sheet"]').click());
kind?.addEventListener("change", showFields);
if (kind) showFields();
if (bar) follow();
