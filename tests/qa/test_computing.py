"""Tables are computed by our own code. The model's choice is given here, so no model runs."""

import csv
import io
import random
import re
from statistics import mean

import pytest

from chatcore.documents.document import parse_document
from chatcore.documents.places import in_context, with_headers
from chatcore.qa.numbers import format_number
from chatcore.qa.plan import PastTurn
from chatcore.qa.tables.columns import Columns
from chatcore.qa.tables.figures import figures_of
from chatcore.qa.tables.formula import Formula
from chatcore.qa.tables.query import TableQuery
from chatcore.retrieval.query import make_query
from planning import corpus_of, plan

ORDERS = """Order,Date,Region,Customer,Quantity,Price,Paid
1,2024-01-15,North,Ada Marsh,2,10.50,yes
2,2024-02-01,south,Bo Lund,1,"1,200.00",no
3,2024-02-20,South,Cy Marsh,4,5.00,yes
4,2023-12-31,North,Di |*Poe*,3,n/a,yes
5,2024-03-05,South,Bo Lund,10,2.00,no
Total,,,,20,,
"""
ACCOUNTS = """# Results

| | 2023 | 2022 | 2021 |
|---|---|---|---|
| Ticket sales | 1,250 | 1,000 | 900 |
| Shop sales | 250 | 400 | 300 |
| Total sales | 1,500 | 1,400 | 1,200 |
| Net result | 50 | (100) | 10 |
| Average fare | 12.5 | 11.0 | 10.0 |
| Margin | 4.0% | 2.5% | 2.0% |
"""


def table_of(text, name="orders.csv"):
    (table,) = parse_document(name, text.encode()).tables
    return Columns(table)


@pytest.fixture(scope="module")
def orders():
    return table_of(ORDERS)


def run(columns, question, compute, where=(), per="", show=""):
    query = TableQuery("d", lambda: columns, make_query(question))
    return query.compute({"compute": compute, "where": list(where), "per": per, "show": show})


@pytest.mark.parametrize(
    ("question", "choice", "expected"),
    [
        ("How many orders?", ["count"], "**5**"),
        (
            "Units sold?",
            ["sum of Quantity"],
            "**20**.\n\nComputed over all 5 rows. Left out: 1 total",
        ),
        ("Orders in the south?", ["count", ["Region = South"]], "**3**"),
        ("Orders outside the north?", ["count", ["Region != North"]], "**3**"),
        ("Unpaid ones?", ["count", ["Paid = no"]], "**2**"),
        ("Orders by a Marsh?", ["count", ["Customer contains Marsh"]], "**2**"),
        ("Mean price?", ["mean of Price"], "**304.38**"),
        ("Mean price?", ["mean of Price"], "1 row with no readable value"),
        ("Takings?", ["sum of Quantity times Price"], "**1,261**"),
        ("Prices over 1,000?", ["count", ["Price > 1000"]], "**1**"),
        ("Orders in February 2024?", ["count", ["Date in February 2024"]], "**2**"),
        ("Orders after January 2024?", ["count", ["Date > January 2024"]], "**3**"),
        ("Orders in December?", ["count", ["Date in December"]], "**1**"),
        ("Orders in Q1 2024?", ["count", ["Date in Q1 2024"]], "**4**"),
        ("The first order?", ["earliest Date"], r"| 4 | 2023-12-31 | North | Di \|\*Poe\* |"),
        ("Prices under 2000 in 2024?", ["count", ["Price < 2000", "Date in 2024"]], "**4**"),
        ("Orders on 20/02/2024?", ["count", ["Date in 20 February 2024"]], "**1**"),
        (
            "From December to February 2024?",
            ["count", ["Date in December 2023", "Date in February 2024"]],
            "**4**",
        ),
        ("Top 2 by units?", ["highest Quantity"], "| 10 | 2.00 | no |\n| 3 |"),
        ("Customers?", ["count of different Customer"], "**4**"),
        ("Best region?", ["sum of Quantity", [], "Region", "highest"], "**South**, with 15"),
        ("By month?", ["count", [], "month of Date"], "| 2024-01 | 1 |\n| 2024-02 | 2 |"),
        ("Share of the north?", ["count", ["Region = North"], "", "share of all"], "**40%**"),
        (
            "From 2023 to 2024?",
            ["sum of Quantity", ["Date in 2024", "Date in 2023"], "", "percent change"],
            "**466.67%** from 2023 to 2024",
        ),
        (
            "North against south?",
            ["count", ["Region = North", "Region = South"], "Region", "difference"],
            "**1** more for South",
        ),
    ],
)
def test_a_query_is_worked_out_with_its_rows(orders, question, choice, expected):
    text, rows, is_supported = run(orders, question, *choice)
    assert expected in text and rows and is_supported


@pytest.mark.parametrize("seed", range(3))
def test_results_over_every_row_equal_plain_pythons(seed):
    lots, out = random.Random(seed), io.StringIO()
    rows = [(f"Site {lots.choice('BCDE')}x", lots.randint(-999, 99_999) / 100) for _ in range(3000)]
    decimal = ",."[seed % 2]
    writer = csv.writer(out, delimiter=";")
    writer.writerows([("Site", "Cost"), *((a, f"{b:.2f}".replace(".", decimal)) for a, b in rows)])
    columns, question = table_of(out.getvalue()), "Costs of Site Cx above 250?"
    chosen = [cost for site, cost in rows if site == "Site Cx" and cost > 250]
    for name, function in (("sum of", sum), ("mean of", mean), ("lowest", min)):
        text, *_ = run(columns, question, f"{name} Cost", ["Site = Site Cx", "Cost > 250"])
        assert f"**{format_number(function(chosen))}**" in text
        assert f"the {len(chosen):,} of 3,000 rows" in text


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which region sold the most?", {"per": ["Region"], "show": ["highest"]}),
        ("Which order was the earliest?", {"per": [""], "show": [""]}),
        ("What percentage were paid?", {"show": ["share of all"]}),
        ("What is the total quantity?", {"per": [""], "show": [""]}),
        ("Orders per month", {"per": ["month of Date"]}),
        ("Orders of at least 3 units, by region", {"per": ["Region"]}),
    ],
)
def test_a_questions_words_narrow_the_models_choices(orders, question, expected):
    offered = TableQuery("d", lambda: orders, make_query(question)).schema["properties"]
    assert {name: offered[name]["enum"] for name in expected} == expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which customer has the most orders?", []),
        ("How many orders were there in May?", ["Date in May"]),
        ("How many orders are not in the North?", ["Region != North"]),
    ],
)
def test_no_filter_is_offered_against_the_questions_words(orders, question, expected):
    where = TableQuery("d", lambda: orders, make_query(question)).schema["properties"]["where"]
    assert where.get("items", {"enum": []})["enum"] == expected


def test_a_total_row_does_not_make_a_statement_of_records(prompter):
    text = "Day,Amount\n2024-01-02,5\n2024-01-03,7\nTotal,12\n"
    corpus = corpus_of(prompter, parse_document("a.csv", text.encode()))
    assert isinstance(plan(prompter, corpus, "Total amount by day").calculation, TableQuery)


def test_follow_ups_change_the_years_and_then_the_row(prompter):
    corpus = corpus_of(prompter, parse_document("a.md", ACCOUNTS.encode()))
    asked = ["How did ticket sales change from 2022 to 2023?", "And from 2021 to 2022?"]
    history = [PastTurn(each, "So.") for each in asked]
    formula = plan(prompter, corpus, "And the net result?", history).calculation
    assert formula.compute(formula.settled).text.startswith("**-110**")


def test_a_name_that_no_filter_took_up_is_said_and_not_supported():
    columns = table_of("Port,Fee\n" + "Cork,1\nOban,2\n" * 50)
    for question, word in (
        ("Fees in Lisbon?", "Lisbon"),
        ("Fees in Cork?", "Cork"),
        ("fees in faro", "faro"),
        ("What were the fees last month?", "last month"),
        ("The fees of the first two weeks?", "first two weeks"),
    ):
        text, _, is_supported = run(columns, question, "sum of Fee")
        assert f"No filter was found for {word}" in text and not is_supported


@pytest.mark.parametrize(
    ("dates", "count", "is_supported"),
    [
        ("03/04/2024 25/04/2024", 2, True),
        ("04/03/2024 04/25/2024", 2, True),
        ("03/04/2024 05/04/2024", 2, False),
    ],
)
def test_the_order_of_day_and_month_comes_from_the_column_or_is_doubted(dates, count, is_supported):
    columns = table_of("Day,Fee\n" + "".join(f"{each},1\n" for each in dates.split()))
    result = run(columns, "Fees in April?", "count", ["Day in April"])
    assert f"**{count}**" in result.text and result.is_supported == is_supported


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How did ticket sales change from 2022 to 2023?", "**250** (25%): 1,250 - 1,000"),
        ("By what percent did shop sales fall in 2023?", "**-37.5%**"),
        ("What was the change in the net result between 2023 and 2022?", "**150**"),
        ("What were average ticket sales from 2021 to 2023?", "**1,050**"),
        ("What were total shop sales in 2022 and 2023?", "**650**"),
        ("What percentage of total sales were shop sales in 2021?", "**25%**"),
        ("What is the ratio of ticket sales to shop sales in 2023?", "**5**"),
        ("How much higher were ticket sales than shop sales in 2021?", "**600**"),
        ("How did the margin change in 2023?", "**1.5 percentage points**"),
        ("What were total sales as a percentage of shop sales in 2021?", "**400%**"),
        ("By what percent were shop sales higher in 2022 than in 2023?", "**60%**"),
        ("What were average ticket sales between 2021 and 2023?", "**1,050**"),
        ("What were average ticket sales in the last two years?", "**1,125**"),
        ("Why did shop sales fall in 2023?", None),
        ("What were total sales in 2022?", None),
        ("What was the average fare in 2021?", None),
    ],
)
def test_a_statement_is_computed_from_the_figures_that_are_named(prompter, question, expected):
    corpus = corpus_of(prompter, parse_document("a.md", ACCOUNTS.encode()))
    formula = plan(prompter, corpus, question).calculation
    if expected is None:
        assert formula is None
    else:
        assert isinstance(formula, Formula)
        text, _, is_supported = formula.compute(formula.settled)
        assert text.startswith(expected) and is_supported


def test_a_row_that_is_not_quite_the_one_asked_for_is_not_supported(prompter):
    corpus = corpus_of(prompter, parse_document("a.md", ACCOUNTS.encode()))
    formula = plan(prompter, corpus, "How did the online margin change in 2023?").calculation
    assert not formula.compute(formula.settled).is_supported


def test_a_total_that_is_added_to_its_part_is_not_supported():
    table = table_of(ACCOUNTS, "a.md").table
    offered = [each for each in figures_of(table) if each.year == 2023][:3]
    formula, (ticket, shop, total) = Formula("d", table, "Sales in 2023?", "sum", offered), offered
    marks = [
        formula.compute({"operation": "sum", "figures": [ticket.label, other.label]}).is_supported
        for other in (shop, total)
    ]
    assert marks == [True, False]


def test_records_with_years_in_their_headers_are_still_queried(prompter):
    text = "Customer,Sales 2023,Sales 2024\n" + "".join(f"Firm{n},{n},1\n" for n in range(60))
    corpus = corpus_of(prompter, parse_document("a.csv", text.encode()))
    assert isinstance(plan(prompter, corpus, "Total sales in 2023?").calculation, TableQuery)


@pytest.mark.parametrize(
    ("rows", "expected", "is_supported"),
    [
        ("Total Wine,5 Mill,7 Total Oil,1", "**13**", True),
        ("a,1 b,2 North Total,3 c,4 South Total,4 Grand Total,7", "**7**", True),
        ("a,5% b,n/a c,7%", "**12%**", True),
        ("a,5 b,pending c,pending d,7", "**12**", True),
        ("a,$5 b,€7", "several currencies", False),
        ("a,5CHF b,7USD", "several currencies", False),
        ("a,5CHF b,€7", "several currencies", False),
        ("a,5EUR b,€7.50", "**€12.50**", True),
        ("a,CHF5 b,7.10CHF", "**CHF 12.10**", True),
    ],
)
def test_totals_placeholders_and_currencies_do_not_spoil_a_sum(rows, expected, is_supported):
    columns = table_of("Name,Amount\n" + re.sub(r"(,\S+) ", r"\1\n", rows))
    result = run(columns, "Sum?", "sum of Amount")
    assert expected in result.text and result.is_supported == is_supported


def test_whatever_a_random_model_picks_is_computed_over_all_rows(open_chats):
    chats = open_chats()
    text = "Port,Fee,Day\n" + "Cork,1,2024-01-02\nOban,2,2024-02-03\n" * 60
    columns = table_of(text)
    query = TableQuery(
        "d", lambda: columns, make_query("Fees of over 1 in Cork or Oban in January?")
    )
    lots, offered = random.Random(0), query.schema["properties"]
    chats.llm.require_schema(query.schema)
    for _ in range(300):
        choice = {name: lots.choice(offered[name]["enum"]) for name in ("compute", "per", "show")}
        choice["where"] = lots.sample(offered["where"]["items"]["enum"], lots.randint(0, 3))
        assert " 120 rows" in query.compute(choice).text


STAFF = """Table 2: Staff of the hostel. It was drawn up in May.

| Name | Post | Salary |
|---|---|---|
| Ada | Warden | 300 |
| Bo | Cook | 200 |
| Cy | Cook | 220 |
"""


@pytest.fixture
def report(prompter):
    prose = "The audit of staff salaries took in 14 hostels, which were picked by lot. "
    filler = "".join(f"Gulls nested on ledge {n} again. " for n in range(60))
    return corpus_of(prompter, parse_document("a.md", f"{prose}{filler}\n\n{STAFF}".encode()))


@pytest.mark.parametrize(
    ("question", "is_computed"),
    [
        ("How many hostels did the audit of salaries take in?", False),
        ("Which hostels were picked by lot for the audit of staff?", False),
        ("What is the average salary?", True),
        ("How many cooks are there?", True),
    ],
)
def test_a_table_in_a_report_takes_only_the_questions_about_it(
    prompter, report, question, is_computed
):
    assert bool(plan(prompter, report, question).calculation) == is_computed


def test_all_rows_of_a_table_in_a_report_answer_only_a_question_that_names_it():
    columns, choice = (
        table_of(STAFF, "a.md"),
        {"compute": "count", "where": [], "per": "", "show": ""},
    )
    named, other = (
        TableQuery("d", lambda: columns, make_query(question), is_amid_prose=True).compute(choice)
        for question in ("How many staff are listed?", "How many guests complained of the cook?")
    )
    assert "**3**" in named.text and other is None


def test_a_row_is_searched_and_quoted_with_its_numbered_caption(report):
    (document,) = report.documents.values()
    row = document.tables[0].row_starts[0], document.tables[0].row_ends[0]
    title = "Table 2: Staff of the hostel"
    assert in_context(document, *row) == f"{title}: Name: Ada; Post: Warden; Salary: 300"
    assert with_headers(document, *row) == [title, "Name | Post | Salary", "Ada | Warden | 300"]


def test_a_row_that_holds_a_word_is_found_by_its_captions_words_too(prompter):
    prose = "The warden is up at six. " + "Gulls nest. " * 9 + "The warden is on the staff. "
    text = (
        prose
        + "Gulls nest. " * 9
        + "\n\n"
        + STAFF.replace("| Ada", "| Di | Cook | 1 |\n" * 4 + "| Ada")
    )
    index = corpus_of(prompter, parse_document("a.md", text.encode())).index
    (best,) = index.search(make_query("What salary has the warden of the hostel?").weights, 1)
    assert "Ada" in index.text(best)


SALES = "Order,Item,Seller,Beds,Qty,Price\n1,Kettle,Ann,2,3,£5.50\n2,Lamp,Bo,1,1,£8.00\n3,Kettle,Bo,4,2,£5.00\n"


@pytest.mark.parametrize(
    ("question", "field", "wanted", "unwanted"),
    [
        ("How many beds has Bo rented out", "compute", "sum of Beds", "count"),
        ("How many kettles were sold?", "compute", "sum of Qty", "count"),
        ("How many kettle orders are there?", "compute", "count", None),
        ("How many orders have over 2 beds?", "compute", "count", None),
        ("How often did Bo sell a lamp?", "compute", "count", "list"),
        ("Which seller is the most expensive?", "compute", "mean of Price", "count"),
        ("How many have beds over 2?", "compute", "count", None),
        ("How many beds sellers are there?", "compute", "count", None),
        ("Who has the highest number of beds?", "compute", "highest Beds", None),
        ("Which items are cheaper than 6?", "compute", "list", None),
        ("How often did Ann take a bed?", "compute", "sum of Beds", "list"),
        ("How many by Ann or Bo have 2 beds or more?", "show", "", "difference"),
        ("Which are in Lower East or North?", "show", "", "difference"),
        ("Did we sell more at Easter or in May?", "show", "difference", ""),
        ("Who sold more, Ann or Bo?", "show", "difference", ""),
        ("Did Ann or Bo sell more?", "show", "difference", ""),
        ("Which orders have 2 or more beds, or a lamp?", "show", "", "difference"),
    ],
)
def test_the_thing_that_is_counted_or_compared_decides_the_measure(
    prompter, question, field, wanted, unwanted
):
    rows = "".join(f"{n},Rug,Cy,1,1,£1\n" for n in range(4, 90))
    corpus = corpus_of(prompter, parse_document("a.csv", (SALES + rows).encode()))
    offered = plan(prompter, corpus, question).calculation.schema["properties"][field]["enum"]
    assert wanted in offered and unwanted not in offered


def test_a_result_that_cannot_be_the_one_meant_gives_way_to_words(orders):
    assert run(orders, "What share was late?", "count", [], "", "share of all") is None
    assert run(orders, "What share of them was late?", "sum of Quantity") is None
    assert run(orders, "Which region is the most common?", "count") is None
    columns = table_of("Finding,# guests\nSlept well,2 / 44\nLeft early,5 / 44\n")
    assert run(columns, "How many guests slept well?", "count", ["Finding = Slept well"]) is None
    assert run(columns, "The commonest finding?", "count", [], "Finding", "highest") is None


def test_money_keeps_its_sign_and_a_single_cell_is_no_sum():
    columns = table_of(SALES)
    assert "The sum of Price is **£18.50**" in run(columns, "Prices?", "sum of Price").text
    assert "**R$3**" in run(table_of("Fee,Port\nR$ 1,a\nR$ 2,b\n"), "Fees?", "sum of Fee").text
    lamp = run(columns, "Price of the lamp?", "mean of Price", ["Item = Lamp"])
    assert lamp.text.startswith("Price: **£8**")


def test_a_row_of_units_is_no_record_and_a_stray_point_makes_no_new_value():
    columns = table_of("Port,Crew,Fee\n,-,$\nCork,7,1\nCork.,7,2\n\uff23ork,7,3\nCork,7,4\n")
    assert "**4**" in run(columns, "How many?", "count").text
    assert "**$10**" in run(columns, "Fees of Cork?", "sum of Fee", ["Port = Cork"]).text
    assert "**2**" in run(table_of("Port,Fee\nOban,n/a\nCork,1\n"), "How many?", "count").text
