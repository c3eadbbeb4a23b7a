"""Files in any encoding give the same text, and the digests that the first release gave."""

# ruff: noqa: RUF001 (the texts are Russian)
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.support.errors import raises
from trainway.core.errors import Question
from trainway.core.home import Home
from trainway.core.text import decode_text
from trainway.data.formats.table_files import read_table
from trainway.data.report.report_text import facts
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.recipes.language import texts
from trainway.recipes.tabular import typed_rows
from trainway.spec.model import Data


def table(*labels, rows=20):
    return "text,city\n" + "".join(f"w{n % 5},{labels[n % len(labels)]}\n" for n in range(rows))


RUSSIAN = table("Москва", "Тверь")
LATE = "text,city\n" + "".join(f"{'w' * 4000}{n},{'ab'[n % 2]}\n" for n in range(4400))
FILES = {
    "utf-8.csv": RUSSIAN.encode(),
    "bom.csv": RUSSIAN.encode("utf-8-sig"),
    "utf-16.csv": table("😊", "Köln").encode("utf-16"),
    "utf-16-le.csv": table("Köln", "Bonn").encode("utf-16-le"),
    "utf-16-be.csv": table("Köln", "Bonn").encode("utf-16-be"),
    "odd-utf-8.csv": table("€\u200b€€", "ÃÂ©¤\x1b").encode(),
    "one-accent.csv": (table("a", "b") + "café,a\n").encode("cp1252"),
    "euro.csv": table("5 €", "b").encode("cp1252"),
    "old-mac.csv": table("café", "b").replace("\n", "\r").encode("cp1252"),
    "late-utf-8.csv": (LATE + "café,a\n").encode(),
    "late-cp1252.csv": (LATE + "café,a\n").encode("cp1252"),
    "utf-8.txt": "один\n\nдва\n\nтри\n".encode("utf-8-sig"),
    "utf-16.txt": "один\r\n\r\nдва\r\n\r\nтри".encode("utf-16"),
    "cp1252.txt": "é\n\n€\n\nc\n".encode("cp1252"),
    "declared.txt": "# coding: latin-1\n\né\n\nc\n".encode(),
}
# The start of each digest, as the first release gave it: as text, and then as a table.
RELEASED = {
    "utf-8.csv": ["883417e120e7", "e1394123ca3a"],
    "bom.csv": ["5592a00b2bae", "31c4d4af449f"],
    "utf-16.csv": ["001d23661271", "c64744e9563a"],
    "utf-16-le.csv": ["b0cf05a82119", "e48a28937cd9"],
    "utf-16-be.csv": ["218cb9fdbc79", "2dcafed15e6f"],
    "odd-utf-8.csv": ["f68bdb5637c4", "b39b9e653835"],
    "one-accent.csv": ["76feac2d80e8", "57ec3b69bd6f"],
    "euro.csv": ["5ad77514f8d5", "07272a554955"],
    "old-mac.csv": ["0207bcaa40a7", "15d967cdb505"],
    "late-utf-8.csv": ["43f81604b30c"],
    "late-cp1252.csv": ["6544db9ff26a"],
    "utf-8.txt": ["818f76994ff9"],
    "utf-16.txt": ["9bb0b989ae2e"],
    "cp1252.txt": ["45f45c688bfd"],
    "declared.txt": ["70f5de6d114b"],
}


@pytest.fixture
def home(tmp_path):
    return Home.open(tmp_path / "home")


def add(home, name, content, kind, **settings):
    file = home.root.parent / name
    file.write_bytes(content)
    label = "city" if name.endswith(".csv") else None
    return register(
        home, f"{kind}-{file.stem}", Data(source=str(file), label=label, **settings), kind
    )


def digests(home, name):
    kinds = ["text", "table"] if name.endswith(".csv") and "late" not in name else ["text"]
    return [add(home, name, FILES[name], kind).digest[:12] for kind in kinds]


@pytest.mark.parametrize("name", FILES)
def test_files_keep_their_released_digests(home, name):
    assert digests(home, name) == RELEASED[name]


def packed(home, version):
    if version.kind == "table":
        folder = typed_rows.pack(Store(home), version.digest, ["train", "val"])
        return pd.read_parquet(folder / "rows.parquet").drop(columns="id").to_dict("records")
    folder = texts.pack(Store(home), version.digest, ["train", "val"])
    lines = (folder / "documents.jsonl").read_text().splitlines()
    return [json.loads(line) | {"id": None} for line in lines]


@pytest.mark.parametrize(("suffix", "kind"), [("csv", "table"), ("csv", "text"), ("txt", "text")])
def test_a_named_encoding_packs_like_its_utf8_twin(home, suffix, kind):
    text = RUSSIAN.replace("w", "ж")
    twin = add(home, f"twin.{suffix}", text.encode(), kind)
    named = add(home, f"named.{suffix}", text.encode("cp1251"), kind, encoding="cp1251")
    assert (named.classes, len(named.warnings)) == (twin.classes, len(twin.warnings))
    assert packed(home, named) == packed(home, twin)
    alias = add(home, f"named.{suffix}", text.encode("cp1251"), kind, encoding="Windows-1251")
    assert alias.digest == named.digest


EXPORTS = {
    "cp1251": "город;класс\nМосква;да\nТверь;нет",
    "cp932": "地域;結果\n東京;合格\n大阪;不合格",
    "gb18030": "城市;等级\n北京;高\n上海;低",
    "cp949": "도시;등급\n서울;높음\n부산;낮음",
    "cp1253": "πόλη;κλάση\nΑθήνα;ναι\nΠάτρα;όχι",
    "cp1250": "miasto;kolor\nŁódź;żółty\nKraków;różowy",
    "cp1252": "Größe in µm;Preis\ngroß;5 €\nklein;£7",
}


@pytest.mark.parametrize("encoding", EXPORTS)
def test_an_export_of_excel_reads_like_its_utf8_twin(home, encoding):
    header, *rows = EXPORTS[encoding].splitlines()
    text = "\r\n".join([f"x;{header}", *(f"{n},5;{rows[n % 2]}" for n in range(200))])
    versions = []
    for name in (encoding, "utf-8"):
        (file := home.root.parent / "t.csv").write_bytes(text.encode(name))
        data = Data(source=str(file), label=header.split(";")[1])
        versions.append(register(home, name, data, "table"))
    assert set(versions[0].classes) == {row.split(";")[1] for row in rows}
    assert facts(versions[0])["Encoding"] == encoding
    shutil.rmtree(home / "cache")
    assert packed(home, versions[0]) == packed(home, versions[1])


@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_what_does_not_decode_names_the_file_and_the_setting(home, name, encoding):
    with raises("file.wrong_encoding", name, "data.encoding"):
        add(home, name, table("東京、", "b").encode("shift_jis"), "text", encoding=encoding)


MIXED = table("café", "b").encode() + "x,café\n".encode("cp1252")


def test_a_file_of_two_encodings_is_refused(home):
    with raises("file.wrong_encoding", "t.csv", "data.encoding"):
        add(home, "t.csv", MIXED, "table")


@pytest.mark.parametrize(
    ("content", "cities"),
    [(MIXED, {"café", "b"}), (RUSSIAN.encode("cp1251"), {"Ìîñêâà", "Òâåðü"})],
)
def test_a_version_that_names_no_encoding_is_read_as_it_was_stored(tmp_path, content, cities):
    (file := tmp_path / "t.csv").write_bytes(content)
    rows = read_table(file, "t.csv", "city", Manifest("table", {}).encoding_of("t.csv")).rows
    assert {row["city"] for _, row in rows} == cities


def test_settings_survive_a_comment_in_a_foreign_code_page():
    assert decode_text("# 東京、\nname: a".encode("shift_jis")).endswith("\nname: a")


def test_a_table_streams(tmp_path: Path):
    (file := tmp_path / "t.csv").write_bytes(LATE[: 2**20].encode() + b"\x81")
    rows = read_table(file, "t.csv", "city", "utf-8").rows
    assert next(rows)[1]["city"] == "a"
    with raises("file.wrong_encoding"):
        list(rows)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "МОСКВА КАЗАНЬ ОДОБРЕНО ОТКАЗАНО"),
        ("cp1251", "ДА НЕТ"),
        ("koi8-r", "москва казань высокий низкий"),
        ("cp932", "男 女"),
        ("cp932", "都市 年齢 東京 髙松①"),
        ("cp1252", "à ça"),
        ("cp1252", "Forlì Cefalù sì"),
    ],
)
def test_capitals_and_short_words_are_read_right(home, encoding, words):
    version = add(home, "t.csv", table(*words.split()).encode(encoding), "table")
    assert set(version.classes) == set(words.split())


@pytest.mark.parametrize(
    ("encoding", "words"), [("cp1251", "М Ж"), ("cp1251", "А Б В"), ("cp932", "ﾔﾏﾀﾞﾀﾛｳ ｽｽﾞｷ ﾌﾂｳ")]
)
def test_thin_evidence_is_a_question_that_shows_each_reading(home, encoding, words):
    with pytest.raises(Question) as asked:
        add(home, "t.csv", table(*words.split()).encode(encoding), "table")
    assert asked.value.setting == "data.encoding"
    assert words.split()[0] in asked.value.choices[encoding]


def test_a_file_with_few_words_takes_the_encoding_of_the_others(home, tmp_path):
    (folder := tmp_path / "s").mkdir()
    (folder / "train.csv").write_bytes(table("М", "Ж").replace("w", "город ").encode("cp1251"))
    (folder / "test.csv").write_bytes(table("М", "Ж").encode("cp1251"))
    version = register(home, "t", Data(source=str(folder), label="city"), "table")
    assert (set(version.report["encodings"].values()), version.classes) == ({"cp1251"}, ["Ж", "М"])


def test_a_missing_column_names_the_encoding(home):
    with raises("table.no_such_column", "read as cp1251"):
        add(home, "t.csv", RUSSIAN.replace("city", "город").encode("cp1251"), "table")
