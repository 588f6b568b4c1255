"""Each limit in the manual, at its value and just over. benchmarks/limits.py has the heavy ones."""

import io
import json
from functools import partial

import httpx
import openpyxl
import pytest

import tiny
from chatcore.accounts import accounts as accounts_module
from chatcore.accounts.accounts import Accounts
from chatcore.accounts.limits import Limits
from chatcore.accounts.passwords import hash_password
from chatcore.chat.completions import complete_prompts
from chatcore.chat.options import ChatOptions
from chatcore.documents.document import Document, parse_document
from chatcore.documents.folders import read_folder
from chatcore.documents.places import find_mentions
from chatcore.engine.protocol import Finished
from chatcore.errors import ChatcoreError, LimitError, ModelError
from chatcore.jobs.classify import Classify
from chatcore.jobs.sources import table_source
from chatcore.jobs.tables.writing import write_table
from chatcore.llm.assistant_turn import TurnOptions
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.template import Message
from chatcore.store.store import Store
from rooms import add, answered
from serving import serving
from waiting import stepping, wait_until

CHAT = "a" * 32


def assert_limit(attempt, limit, cause, step=1):
    attempt(limit)
    with pytest.raises(ChatcoreError, match=cause):
        attempt(limit + step)


@pytest.fixture
def store(data_dir):
    yield (store := Store(data_dir))
    store.close()


def test_the_window_holds_a_prompts_first_and_last_line_or_both_sizes_are_named(open_chats):
    llm = open_chats().llm
    computed, run = [], llm.engine._engine.runner._program
    llm.engine._engine.runner._program = lambda step: computed.extend(step[0].tokens) or run(step)
    markers = len(llm.prompter.encode([Message("user", "")]))

    def attempt(length):
        text = f"heron\n{'x' * (length - markers - 12)}\nquail"
        user = llm.for_user(str(length))  # So that nothing is cached
        computed.clear()
        assert user.generate(
            user.prompter.encode([Message("user", text)]), GenerationOptions(1)
        ).wait(60)
        assert len(computed) == length and text in llm.tokenizer.decode(computed)

    attempt(1023)
    assert_limit(attempt, 1024, "1025 tokens.*1024")


def test_a_chats_options_title_and_documents(open_chats, monkeypatch):
    monkeypatch.setattr("chatcore.store.chats.MAX_DOCUMENTS", 1000)
    chats = open_chats()
    assert_limit(lambda n: ChatOptions("x" * n), 20_000, "20,001 characters.*20,000")
    assert_limit(lambda n: ChatOptions(max_tokens=n), 32_768, "32,768")
    assert_limit(lambda n: chats.rename(CHAT, "x" * n), 200, "200 characters")
    *ids, last = (add(chats, f"{n}.txt", f"Word{n}.") for n in range(1001))
    chats.change_documents(CHAT, ids)
    with pytest.raises(ChatcoreError, match="1,000 documents"):
        chats.attach(CHAT, last)
    assert (
        "Word99" in chats.library.cite(answered(chats, CHAT, "Word99?").evidence.excerpts)[0].text
    )


def test_64_requests_are_computed_at_once_and_a_user_may_have_128(open_chats):
    llm = (chats := open_chats(limits=Limits())).llm
    widths, run = [], llm.engine._engine.runner._program
    llm.engine._engine.runner._program = lambda step: widths.append(len(step)) or run(step)
    options = TurnOptions(GenerationOptions(20, ignore_eos=True))
    with stepping(llm.engine):
        answers = complete_prompts(chats.library, [[2 + number] for number in range(128)], options)
        with pytest.raises(LimitError, match="128"):
            complete_prompts(chats.library, [[2]], options)
    wait_until(lambda: all(answer.ending == Finished("length") for answer in answers))
    assert max(widths) == 64


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_dim", "cause"),
    [(1, 1, 514, "514 dimensions.*512"), (97, 1, 2, "97 query heads.*96"), (6, 4, 8, "6.* 4")],
)
def test_heads_that_the_kernels_do_not_take(tmp_path, load, heads, kv_heads, head_dim, cause):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_dim}
    tiny.save_model(tmp_path, "mistral", **sizes)
    with pytest.raises(ModelError, match=cause):
        load(tmp_path)


def test_the_fields_and_the_size_of_a_request(open_chats, tmp_path):
    tiny.save_model(tmp_path, template="{{ messages[-1].content }}")
    message = {"role": "user", "content": "Hi"}

    def schema(length):
        description = "x" * (length - len(json.dumps({"type": "null", "description": ""})))
        body = {"schema": {"type": "null", "description": description}}
        return {"response_format": {"type": "json_schema", "json_schema": body}, "max_tokens": 9}

    def tools(count):
        return [{"type": "function", "function": {"name": f"f{n}"}} for n in range(count)]

    def body(**fields):
        return json.dumps({"messages": [message], "max_tokens": 1} | fields)

    cases = [
        (lambda n: body(messages=[message] * n), 5000, 1, "messages.*5000"),
        (lambda n: body(tools=tools(n), tool_choice="none"), 512, 1, "tools.*512"),
        (lambda n: body(n=n), 128, 1, "n.*128"),
        (lambda n: body(logprobs=True, top_logprobs=n), 20, 1, "top_logprobs.*20"),
        (lambda n: body(stop=["zz"] * n), 64, 1, "64 strings"),
        (lambda n: body(stop="z" * n), 1000, 1, "1000 characters"),
        (lambda n: body(temperature=n), 100, 0.001, "temperature.*100"),
        (lambda n: body(temperature=n), 0, -0.001, "temperature.*0"),
        (lambda n: body(presence_penalty=n), 2, 0.001, "presence_penalty.*2"),
        (lambda n: body(frequency_penalty=n), -2, -0.001, "frequency_penalty.*-2"),
        (lambda n: body(repetition_penalty=n), 100, 0.001, "repetition_penalty.*100"),
        (lambda n: body(repetition_penalty=n), 0.01, -0.001, "repetition_penalty.*0.01"),
        (lambda n: body(**schema(n)), 100_000, 1, "schema.*100,000"),
        (lambda n: body().ljust(n), 20_000_000, 1, "20 MB"),
    ]
    with serving(open_chats(tmp_path, limits=Limits())) as url, httpx.Client(timeout=60) as client:

        def post(content):
            headers = {"Content-Type": "application/json"}
            response = client.post(f"{url}/v1/chat/completions", content=content, headers=headers)
            if response.status_code in (400, 413):
                raise ChatcoreError(response.json()["error"]["message"])
            response.raise_for_status()

        for make, limit, step, cause in cases:
            assert_limit(lambda n, make=make: post(make(n)), limit, cause, step)


def test_the_files_of_a_folder(tmp_path):
    def read(count):
        for number in range(count):
            (tmp_path / f"{number}.txt").touch()
        assert len(read_folder(tmp_path, lambda path: Document("", path.name))[0]) == count

    assert_limit(read, 10_000, "10,001 files.*10,000")


def test_the_files_and_the_name_of_a_collection(open_chats, monkeypatch):
    monkeypatch.setattr("chatcore.store.collections.MAX_DOCUMENTS", 20)
    chats = open_chats()

    def fill(count):
        key = chats.collections.create("Letters")
        for number in range(count):
            chats.collections.add(
                key, f"{number}.txt", partial(Document, "", f"Letter {count} {number}")
            )

    assert_limit(fill, 20, "20 files")
    assert_limit(lambda n: chats.collections.create("x" * n), 200, "200")


def test_names_passwords_keys_and_sign_ins(store, monkeypatch):
    accounts = Accounts(store)
    assert_limit(lambda n: accounts.join(accounts.invitation(), "x" * n), 60, "60 characters")
    assert_limit(lambda n: hash_password("x" * n), 1000, "8 to 1,000")
    assert_limit(lambda n: hash_password("x" * n), 8, "8 to 1,000", step=-1)
    (account,) = accounts.all()
    for _ in range(49):
        accounts.make_key(account, "")
    assert_limit(lambda _: accounts.make_key(account, ""), 50, "50 keys")
    oldest, *later = (accounts.sign_in(account) for _ in range(51))
    assert not accounts.signed_in_as(oldest) and all(map(accounts.signed_in_as, later))
    now = accounts_module.time.time()
    for days, is_signed_in in ((179.9, True), (180.1, False)):
        monkeypatch.setattr(accounts_module.time, "time", lambda days=days: now + days * 86400)
        assert bool(accounts.signed_in_as(later[0])) == is_signed_in


def test_the_accounts_of_a_room(store, monkeypatch):
    monkeypatch.setattr("chatcore.store.accounts.MAX_ACCOUNTS", 1)  # A thousand take seconds.
    accounts = Accounts(store)
    assert_limit(lambda n: accounts.join(accounts.invitation(), str(n)), 1, "limit of 1 accounts")


def test_labels_and_columns(tmp_path):
    def classify(count):
        Classify([f"label {number}" for number in range(count)], [], "")

    def read_columns(count):
        header = ",".join(["text", *(f"column {number}" for number in range(1, count))])
        (path := tmp_path / "wide.csv").write_text(f"{header}\n{','.join('1' * count)}\n")
        assert len(table_source(path, "text").columns) == count

    assert_limit(classify, 100_000, "2 to 100,000 labels")
    assert_limit(classify, 2, "2 to 100,000 labels", step=-1)
    assert_limit(read_columns, 2000, "2,000 columns")


def test_a_workbooks_cell_is_cut_and_says_so():
    write_table(file := io.BytesIO(), ".xlsx", ["a", "b"], [{"a": "x" * 32_767, "b": "x" * 32_768}])
    whole, cut = (cell.value for cell in openpyxl.load_workbook(file).active[2])
    assert (whole, cut) == ("x" * 32_767, "x" * 32_761 + " [cut]")


@pytest.mark.parametrize("count", [5000, 5001])
def test_mentions_past_those_listed_are_counted(count):
    spans, total = find_mentions("heron " * count, "heron")
    assert (len(spans), total) == (5000, count)


@pytest.mark.parametrize(
    ("opening", "levels"), [("<div>", 1), ("<span>", 1), ("<table><tbody><tr><td>", 4)]
)
def test_html_nesting(opening, levels):
    def read(depth):
        html = f"<html><body>{opening * (2000 // levels)}{'<i>' * (depth - 2000)}Heron"
        assert parse_document("deep.html", html.encode()).text == "Heron"

    assert_limit(read, 2000, "nested deeper than the limit of 2,?000")
