import pandas
import pytest

from lungkit.data import list_cases, read_table, write_table

CASES_CSV = "case,patient,spacing_mm\n007,Zoë,0.5\nb,Zoë,1.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CASES_CSV,
        "\ufeff" + CASES_CSV.replace("\n", "\r\n"),
        CASES_CSV.replace("\n", "\r"),
        CASES_CSV.replace(",", ";").replace(".", ","),
        CASES_CSV.replace(",", "\t"),
        "sep=;\n" + CASES_CSV.replace(",", ";"),
        ' Case ,PATIENT,Spacing MM,,\n\n,,,,\n007.png, Zoë ,"0,5",,\nb,Zoë,1.25\n,,\n',
        "My scans,,\n\n" + CASES_CSV,
    ],
)
def test_spreadsheet_dialects_give_the_same_cases(labeled_directory, text):
    (labeled_directory / "cases.csv").write_bytes(text.encode())
    cases = [(c.name, c.patient, c.read_scan().spacing_mm) for c in list_cases(labeled_directory)]
    assert cases == [("007", "Zoë", (0.5, 0.5)), ("b", "Zoë", (1.25, 1.25))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CASES_CSV.encode("cp1252"), "UTF-8"),
        (b"name,patient\na,b\n", "columns: case"),
        (b"case,spacing_mm\nb,0,5\n", "line 2: it has more cells"),
        (b"case,spacing_mm\nb,thin\n", "line 2: spacing_mm is 'thin'"),
        (b"case,patient\nb,1\nb,2\n", "twice"),
    ],
)
def test_ambiguous_table_error_names_the_cause(labeled_directory, content, cause):
    (labeled_directory / "cases.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        list_cases(labeled_directory)


def test_write_table_escapes_formulas(tmp_path):
    write_table(pandas.DataFrame({"case": ["=1+1", "@a", "ok"], "x": [-1.5, 2, 3]}), tmp_path / "t")
    table = read_table(tmp_path / "t")
    assert table.case.tolist() == ["'=1+1", "'@a", "ok"]
    assert table.x.tolist() == [-1.5, 2, 3]
