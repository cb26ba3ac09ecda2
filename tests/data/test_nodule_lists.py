import math

import pytest

from lungkit.data import Case, list_cases
from lungkit.data.nodule_lists import TrueNodule, read_jsrt_list, read_nodule_table, read_nodules
from tests.data.helpers import create_files


def count_nodules(directory, *names):
    create_files(directory, *(f"images/film_0{n}.png" for n in "123"))
    (directory / "Nodules.csv").write_text(
        "case,row,col\n" + "".join(f"{n},{9 * i},1\n" for i, n in enumerate(names))
    )
    return [len(found) for found in read_nodules(directory, list_cases(directory)[:2]).values()]


def read_named_nodules(directory, *names):
    return read_nodules(directory, [Case(directory, name, name) for name in names])


def test_nodule_names_match_cases_and_a_larger_set_is_reported(tmp_path, capsys):
    assert count_nodules(tmp_path, "images/FILM_01.png", "film_01", "film_03") == [2, 0]
    assert not capsys.readouterr().err
    assert count_nodules(tmp_path, "film_01", "film_07", "film_08") == [1, 0]  # a larger set's list
    assert "match no radiograph: film_07, film_08" in capsys.readouterr().err


@pytest.mark.parametrize("typo", ["film2", "film_20", "flim_02"])
def test_misspelled_case_name_raises(tmp_path, typo):
    with pytest.raises(ValueError, match="match no radiograph: f"):
        count_nodules(tmp_path, "film_01", typo)


def test_jsrt_list_parses_cr_line_ends_extra_tabs_and_x_before_y(tmp_path):
    (tmp_path / "CLNDAT_EN.TXT").write_bytes(
        b"A1.IMG\t5\t15\t53\tmale\t1600\t400\tmalignant\tl.upper\tlobe\t\r"
        b"A2.IMG\t2\t12\t?\tfemale\t\t300\t1000\tbenign\r\r"
    )
    nodules = read_named_nodules(tmp_path, "A1", "A2", "N1")
    assert nodules["A1"][0].center((2048, 2048)) == (400, 1600)
    assert nodules["A2"][0].center((512, 512)) == (250, 75)
    assert (nodules["A2"][0].diameter_mm, nodules["A2"][0].subtlety) == (12, 2)
    assert nodules["N1"] == []


def test_table_allows_several_nodules_and_optional_columns(tmp_path):
    (tmp_path / "nodules.csv").write_text("case;row;col\n007.png;1,5;2\n007;3;4\nb;;\n")
    nodules = read_named_nodules(tmp_path, "007", "b")
    assert [nodule.center((9, 9)) for nodule in nodules["007"]] == [(1.5, 2), (3, 4)]
    assert math.isnan(nodules["007"][0].diameter_mm)
    assert nodules["007"][0].in_lung_fields is None
    assert nodules["b"] == []


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "", "neither nodules.csv"),
        ("nodules.csv", "case,x,y\na,1,2", "header row"),
        ("nodules.csv", "case,row,col\na,1,", "a row and a col"),
        ("nodules.csv", "case,row,col,diameter_mm\na,1,1,-4", "diameter above 0"),
        ("nodules.csv", "case,row,col\nother,1,2", "names none"),
        ("nodules.csv", 'case,row,col\na,"1,200",2.5', "may be 1200"),
        ("nodules.csv", "case;row;col\na;1.200;25", "may be 1200"),
        ("CLNDAT_EN.txt", "a.IMG\t5\tlarge", "line 1"),
    ],
)
def test_invalid_list_error_names_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_named_nodules(tmp_path, "a")


def test_center_outside_the_image_raises():
    with pytest.raises(ValueError, match="outside the image"):
        TrueNodule(600, 10).center((512, 512))


def test_jsrt_list_equals_its_csv_conversion(data_dir):
    published = read_jsrt_list(data_dir / "jsrt" / "CLNDAT_EN.txt")
    table = read_nodule_table(data_dir / "jsrt" / "nodules.csv")
    assert published.keys() == table.keys()
    for name, (nodule,) in table.items():
        assert published[name][0].center((512, 512)) == (nodule.row, nodule.col)
        assert published[name][0].diameter_mm == nodule.diameter_mm


def read_boxes(directory, *rows):
    (directory / "nodules.csv").write_text(
        "\n".join(["case,row,col,box_rows,box_cols,kind", *rows])
    )
    return [(n.row, n.col, *n.box) for n in read_named_nodules(directory, "a")["a"]]


def test_zero_size_box_is_a_normal_radiograph(tmp_path):
    assert read_boxes(tmp_path, "a,0,0,0,0") == []
    for size in ("0,5", "-4,5"):
        with pytest.raises(ValueError, match="a box and a diameter above 0"):
            read_boxes(tmp_path, f"a,9,9,{size}")


def test_boxes_of_several_readers_are_merged(tmp_path, capsys):
    rows = ["a,200,150,40,40", "a,300,150,20,20", "a,202,152,38,42", "a,198,148,42,38"]
    assert read_boxes(tmp_path, *rows) == [(200, 150, 40, 40), (300, 150, 20, 20)]
    assert "merged 2 duplicate" in capsys.readouterr().err


def test_nested_boxes_raise_unless_their_kinds_differ(tmp_path):
    with pytest.raises(ValueError, match="overlap in part"):
        read_boxes(tmp_path, "a,200,150,90,90", "a,210,160,20,20")
    assert len(read_boxes(tmp_path, "a,200,150,90,90,mass", "a,210,160,20,20")) == 2
