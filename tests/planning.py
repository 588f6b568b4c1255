"""Plans answers with a tokenizer and some sizes. No engine runs."""

from chatcore.qa.corpus import Corpus, IndexedDocument
from chatcore.qa.plan import plan_answer


def corpus_of(prompter, *documents):
    return Corpus(
        prompter, {each.name: IndexedDocument(prompter, each.name, each) for each in documents}
    )


def plan(prompter, corpus, question, history=()):
    return plan_answer(question, history, corpus, prompter)
