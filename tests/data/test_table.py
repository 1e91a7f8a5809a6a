import gzip

import numpy as np
import pytest

from critlab.data.table import cells
from tests.data.helpers import assert_same, load, refusal, write_npz

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=30).round(2), RNG.uniform(100, 9_000, 30).round(1)])
WORDS = np.repeat(["big cat", "Café", "dog"], 10)


def table(header="length,mass,label", row="{a},{b},{word}", change=None):
    lines = [
        row.format(a=a, b=b, word=word, n=n, shuffled=n * 7 % 30 + 1, number=n // 10 + 1)
        for n, (a, b, word) in enumerate(zip(*X.T, WORDS, strict=True))
    ]
    for index, line in (change or {}).items():
        lines[index] = line
    return "\n".join([header, *lines] if header else lines) + "\n"


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


FORMS = {
    "clean": table(),
    "windows": "\ufeff" + table().replace("\n", "\r\n"),
    "old mac": table().replace("\n", "\r"),
    "windows code page": table().encode("cp1252"),
    "gzipped": gzip.compress(table().encode()),
    "tabs": table().replace(",", "\t"),
    "bars": table().replace(",", " | "),
    "spaces": table("length  mass label", '  {a}  {b} "{word}"'),
    "semicolons": "sep=;\n" + table().replace(",", ";"),
    "decimal commas": german(table().replace(",", ";")),
    "quoted decimal commas": table(row='"{a}","{b}",{word}').replace(".", ","),
    "thousands": table(row='{a},"${b:,}",{word}'),
    "german thousands": german(table("length;mass;label", "{a};{b:,};{word}")),
    "all quoted": table('"length", "mass", "label"', '"{a}", "{b}", "{word}"'),
    "titles": "Survey, spring, by hand\nRows,30,\n,,\n\n" + table(),
    "empty rows": table(row="{a},{b},{word}\n,,\n"),
    "empty columns": table(",length,,mass,label,", ",{a},,{b},{word},"),
    "letter case": table("Length,Mass, LABEL ").replace("dog", "DOG ", 1),
    "decomposed accent": table().replace("é", "e\u0301", 1),
    "no header": table(None),
    "no header, label first": table(None, "{word},{a},{b}"),
    "no header, numbered classes": table(None, "{a},{b},{number}"),
    "no header, row numbers": table(None, "{n},{a},{b},{number}"),
    "label in the middle": table("length,Class,mass", "{a},{number},{b}"),
    "unusual name": table("length,mass,quality", "{a},{b},{number}"),
    "numbers as names": table("400,410,kind"),
    "coordinates": table("x,y,cluster", "{a},{b},{number}"),
    "pandas": table(",0,1,2,3", "{n},{a},{b},,{word}"),
    "R": table('"length","mass","label"', '"{n}",{a},{b},"{word}"'),
    "identifiers": table("length,AnimalId,mass,who,y", "{a},7{n},{b},pet {n},{number}"),
    "dates": table("Date,length,mass,label", "2024-01-{n},{a},{b},{word}"),
    "saved three times": table(
        ",Unnamed: 0.1,Unnamed: 0,length,mass,label", "{n},{n},{n},{a},{b},{word}"
    ),
    "shuffled row numbers": table("length,No,mass,label", "{a},{shuffled},{b},{word}"),
    "header of pandas's numbers": table("0,1,0", "{a},{b},{number}"),
    "remarks after a bar": table("length|mass|label|notes", '{a}|{b}|{word}|"a|b"'),
    "rows that end with a separator": table(row="{a},{b},{word},"),
    "labels with points": german(table("a;b;label", "{a};{b};{number},0")),
    "few remarks": table("length,mass,label,notes", change={20: f"{X[20, 0]},{X[20, 1]},dog,ok"}),
    "remarks": table("length,mass,label,Notes", '{a},{b},{word},"seen,\ntwice"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_arrays(saved, tmp_path, form):
    assert_same(load(saved(FORMS[form])), load(write_npz(tmp_path, x_train=X, y_train=WORDS)))


@pytest.mark.parametrize("form", FORMS)
def test_pandas_alone_gives_the_same(saved, monkeypatch, form):
    expected = load(saved(FORMS[form]))
    monkeypatch.setattr(cells, "_read_plain", lambda *_: None)
    data = load(saved(FORMS[form]))
    assert_same(data, expected)
    assert (data.checksum, data.notes) == (expected.checksum, expected.notes)


def test_spellings_of_numbers(saved):
    data = load(
        saved("a,b,c,d,e,label\n" + "".join(f"(1.5),50%,1 000,−2,TRUE,{y}\n" for y in "pq"))
    )
    assert data.x_train.ravel().tolist() == [-1.5, 0.5, 1_000, -2, 1]


def test_decimal_commas_are_no_separators(saved):
    data = load(saved("a;k;p;q;b\n" + "2,5;cat;yes;no;3,5\n2,5;dog;yes;no;3,5\n" * 5))
    assert (data.classes, data.x_train[0].ravel().tolist()) == (("cat", "dog"), [2.5, 1, 0, 3.5])


def test_labels_keep_their_commas_beside_decimal_commas(saved):
    assert load(saved("a;label\n0,5;Cats, big\n1,5;St. Bernard\n")).classes == (
        "Cats, big",
        "St. Bernard",
    )


def test_a_long_column_may_change_its_spelling_late(saved):
    """pandas types each stretch of a wide file by itself."""
    row = ";" * 100 + "{};{}\n"
    rows = [row.format("1,5" if i else "1.000,5", "pq"[i % 2]) for i in reversed(range(9_000))]
    data = load(saved(row.format("a", "label") + "".join(rows)))
    assert sorted([*data.x_train.flat, *data.x_test.flat]) == [1.5] * 8_999 + [1_000.5]


@pytest.mark.parametrize("names", [[*range(13), 0], [*range(400, 530, 10), 0], [*range(14)]])
def test_a_header_of_numbers_is_no_sample(saved, names):
    rows = np.column_stack([np.random.default_rng(0).integers(999, size=(40, 13)), [0, 1] * 20])
    rows[:, 0] = np.arange(40) * 99
    body = "".join(",".join(map(str, row)) + "\n" for row in rows)
    data = load(saved(",".join(map(str, names)) + "\n" + body))
    assert "The samples are read from line 2." in data.notes
    assert len(data.x_train) + len(data.x_test) == 40
    assert_same(data, load(saved(body)))


def test_a_numbered_first_sample_is_no_header(saved):
    data = load(saved(table(None, "{n},{number},{word}")))
    assert len(data.x_train) + len(data.x_test) == 30


def test_late_fractions_and_large_values_are_not_rounded(saved):
    values = [1, 2, 300, -4, 2**40, 6, 0.5, 8]
    data = load(saved("a,label\n" + "".join(f"{v},{i % 2}\n" for i, v in enumerate(values))))
    assert sorted([*data.x_train.flat, *data.x_test.flat]) == sorted(values)


@pytest.mark.parametrize("layout", ["kaggle", "1x1", "sorted as text", "no header", "label last"])
def test_pixels_become_images(saved, tmp_path, layout):
    x = np.random.default_rng(0).integers(256, size=(20, 14, 14), dtype=np.uint8)
    x[:, 0, 0] = x[:, -1, -1] = [0] * 18 + [3, 17]
    y = np.arange(20) % 4
    names = [f"{i // 14 + 1}x{i % 14 + 1}" if layout == "1x1" else f"pixel{i}" for i in range(196)]
    rows = np.vstack([["label", *names], np.column_stack([y, x.reshape(20, -1)])])
    rows = {
        "sorted as text": rows[:, np.argsort(rows[0])],
        "no header": rows[1:],
        "label last": np.roll(rows[1:], -1, axis=1),
    }.get(layout, rows)
    data = load(saved("\n".join(map(",".join, rows))), grid=7)
    assert_same(data, load(write_npz(tmp_path, x_train=x, y_train=y), grid=7))


NUMBERED = "{a},{b},{number}"
REFUSED = {
    "line 2: column 'mass' holds 'n.d.', which is no number": table(change={0: "1,n.d.,dog"}),
    "line 1: column 1 holds 'about 1'": table(None, NUMBERED, {0: "about 1,2.5,1"}),
    "line 2: column 'mass' holds '4": table(row="{a},4{n} kg,{word}"),
    "line 2: column 'length' holds 'mm'": table("length,mass,kind\nmm,g,"),
    "holds 1e+39, which is too large for float32": table(change={7: "1,1e39,dog"}),
    "holds -inf": table(change={7: "1,-inf,dog"}),
    "line 9: the table has 3 columns, this line 4": table(change={7: "1,2,dog,3"}),
    "line 2: the table has 3 columns, this line 6": table(change={0: "1,2,dog,,,3"}),
    "line 31: the table has 3 columns, this line 2": table("label,a,b", "{word},{a},{b}")[:-7],
    "unclosed quote": table(change={29: '1,2,"dog'}),
    "column 'label' is blank throughout": table("a,b,label", "{a},{number},"),
    "line 9: column 'label' holds 'two'": table(row=NUMBERED, change={7: "1,2,two"}),
    "row of totals": table("label,a,b", "{word},{a},{b}") + "Total,1,2\n",
    "column 'id' holds 'Total'": table("id,a,label", "{n},{a},{word}") + "Total,1,\n",
    "may be column 'class' or column 'Target'": table("a,class,Target", "{a},{word},{number}"),
    "may be column 'sex' or column 'lived'": table("sex,a,lived", "{word},{a},{number}"),
    "may be column 1 or column 3. Give --label": table(None, "{number},{a},{number}"),
    "may be column 'p' or column 'q'": table("p,a,q", "{word},{a},{word}"),
    "may be column 3, which has blanks": table(None, change={3: "1,2,"}),
    "no column looks like a label": table("a,b", "{a},{b}"),
    "no column looks like": table("pixel0,pixel1", "{number},{number}"),
    "not classes": table("a,target", "{a},{b}"),
    "30 different numbers from 705 to 7295": table("a,target", "{a},7{n}5"),
    "no features beside its label": table("id,label", "{n},{word}"),
    "a line of over 8 MB": gzip.compress(b"1" * (9 << 20), 1),
    "decimal or a number of thousands": 'a,label\n"1,234",p\n999,q\n',
    "'1.234' may be": "a;label\n1.234;p\n999;q\n",
    "no rows of features": "length,mass,label\n",
    "over 200,000 columns": "1," * 300_000,
    "is empty": "\n\n",
    "HTML": "<!DOCTYPE html>\n<p>1,2</p>",
    "CSV UTF-8": table().encode("utf-16"),
    "cut off": gzip.compress(table().encode())[:-9],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_errors_name_the_file_and_the_cause(saved, cause):
    message = refusal(saved(REFUSED[cause]))
    assert "table.csv" in message
    assert cause in message
