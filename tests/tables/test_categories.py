import json

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support.binned import bin_matrix, numbers_of, shard_of

from waveboost.dataset import Dataset
from waveboost.errors import InputError
from waveboost.structs.schema import Levels, Schema
from waveboost.tables.table import as_table
from waveboost.utils import log

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

NAN = np.nan


def frame(values, **options):
    return pd.DataFrame({"kind": pd.Categorical(values, **options)})


def polars_frame(values, dtype):
    pl = pytest.importorskip("polars")
    dtypes = {"String": pl.String, "Categorical": pl.Categorical, "Enum": pl.Enum(["new", "s", "q"])}
    return pl.DataFrame({"kind": pl.Series(values, dtype=dtypes[dtype])})


def stored(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def codes(data, schema):
    return numbers_of(as_table(data, stored(schema)))[:, 0]


TEXT_FORMS = {
    "category": frame,
    "str": lambda values: pd.DataFrame({"kind": values}),
    "object": lambda values: pd.DataFrame({"kind": pd.Series(values, dtype=object)}),
    "lists": lambda values: [[value] for value in values],
    "Arrow string": lambda values: pa.table({"kind": values}),
    "Arrow view": lambda values: pa.table({"kind": pa.array(values, pa.string_view())}),
    "Arrow dictionaries": lambda values: pa.table(
        {"kind": pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:2], values[2:])])}
    ),
    "Arrow null level": lambda values: pa.table({"kind": pa.array(values).dictionary_encode("encode")}),
    **{
        f"Polars {dtype}": lambda values, dtype=dtype: polars_frame(values, dtype)
        for dtype in ("String", "Categorical", "Enum")
    },
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_is_matched_by_value_and_unseen_text_is_missing(form):
    schema = as_table(frame(["p"], categories=["s", "p", "q"])).schema
    data = TEXT_FORMS[form](["q", "s", None, "new", "q"])
    assert_array_equal(codes(data, schema), [2, 0, NAN, NAN, 2])
    own = as_table(data).schema
    assert own.categorical == (0,)
    assert own.levels[0].values == (("new", "s", "q") if form == "Polars Enum" else ("new", "q", "s"))


def test_an_array_gives_codes_and_a_frame_gives_values():
    schema = as_table(frame([30, 10, 20])).schema
    assert_array_equal(codes(np.array([[2], [0]]), schema), [2, 0])
    for dtype in ("Int64", "float32", "UInt8", "category"):
        assert_array_equal(codes(pd.DataFrame({"kind": [30, 2, None]}, dtype=dtype), schema), [2, NAN, NAN])


def test_categories_of_numbers_give_their_values_to_a_feature_without_levels():
    assert_array_equal(codes(frame([2**30 + 1, 5, None]), as_table([[1.0]]).schema), [2**30 + 1, 5, NAN])


def test_ordered_categories_are_numbers_in_their_order():
    data = frame(["low", "high"], categories=["low", "mid", "high"], ordered=True)
    for table in (data, pa.table(data)):
        schema = as_table(table).schema
        assert schema.categorical == ()
        assert_array_equal(codes(frame(["high", "mid"]), schema), [2, 1])


@pytest.mark.parametrize(
    "levels",
    [
        pd.to_datetime(["2020-01-01 00:00", "2020-01-01 10:30"]),
        pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True),
        pd.interval_range(0, 2),
        pd.Index([False, True]),
        pd.Index([0.1, np.inf]),
        pd.Index([1, "1"]),
        pd.Index(['a "b"\n', "é,"]),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_levels_of_any_type_survive_being_stored(levels):
    schema = as_table(frame(levels, categories=levels)).schema
    assert_array_equal(codes(frame(levels[::-1], categories=levels[::-1]), schema), [1, 0])


def test_a_moment_matches_in_any_resolution_or_time_zone():
    moments = pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True)
    other = moments.tz_convert("Asia/Tokyo").as_unit("s")
    assert_array_equal(codes(frame(other), as_table(frame(moments)).schema), [0, 1])


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (
            frame(["p"]),
            pd.DataFrame({"kind": [1]}),
            "'kind' holds numbers, but in training it held categories",
        ),
        (frame(["1"]), frame([1]), "'kind' has numbers for categories"),
        (frame([1]), frame(["1"]), "'kind' holds text such as '1'"),
        (pd.DataFrame({"kind": [1.5]}), pd.DataFrame({"kind": ["1.5"]}), "'kind' holds text"),
    ],
)
def test_a_column_that_changed_its_type_is_refused(trained, given, message):
    with pytest.raises(InputError, match=message):
        as_table(given, as_table(trained).schema)


def test_an_all_missing_column_may_have_any_type():
    for values in ([NAN], [None], pd.array([None], "Int64"), pd.Categorical([None])):
        assert_array_equal(codes(pd.DataFrame({"kind": values}), as_table(frame(["p"])).schema), [NAN])


def test_a_lightgbm_models_levels_go_to_the_category_columns_in_order():
    schema = Schema.from_lightgbm(["x", "size", "kind"], [2], [["s", "l"], ["p", "q"]])
    data = frame(["q"]).assign(x=5.0, size=pd.Categorical(["l"], ordered=True))
    assert_array_equal(numbers_of(as_table(data, stored(schema))), [[5, 1, 1]])
    assert schema.pandas_categorical == [["s", "l"], ["p", "q"]]
    with pytest.raises(InputError, match="has 1 columns of text or categories"):
        as_table(data.assign(size=1), schema)


ID_FORMS = [np.asarray, pd.DataFrame, scipy.sparse.csr_array, lambda ids: [ids[:50], ids[50:]]]


@pytest.mark.parametrize("form", ID_FORMS)
def test_ids_beyond_float64_get_codes(form, backend):
    ids = np.array([2**62 + 1, 0, 2**62, 7, -5])[np.arange(200) % 5].reshape(-1, 1)
    dataset = Dataset(form(ids), categorical_feature=[0])
    bins = bin_matrix(shard_of(dataset, backend).rows, backend)
    assert dataset.schema.levels == {0: Levels((0, 7, 2**62, 2**62 + 1), "ids")}
    assert_array_equal(bins[:5, 0], [4, 1, 3, 2, 0])
    assert_array_equal(codes(np.array([[7.5], [2.0**62], [8], [NAN]]), dataset.schema), [1, 2, NAN, NAN])


def test_small_ids_are_their_own_codes_and_infinity_is_missing(backend):
    X = np.array([99_999, 3, np.inf, -np.inf, NAN], np.float32)[np.arange(200) % 5].reshape(-1, 1)
    dataset = Dataset(X, categorical_feature=[0])
    assert_array_equal(bin_matrix(shard_of(dataset, backend).rows, backend)[:5, 0], [2, 1, 0, 0, 0])
    assert not dataset.schema.levels


def test_negative_and_fractional_ids_are_reported(monkeypatch):
    warnings = []
    monkeypatch.setattr(log, "warning", warnings.append)
    shard_of(Dataset([[-1, 0.5, 1], [1, 1, NAN]], categorical_feature=[0, 1, 2]))
    assert len(warnings) == 2
    assert "'Column_0' has negative" in warnings[0] and "'Column_1' has fractions" in warnings[1]


def test_categorical_feature_takes_names_or_positions_and_text_is_always_categorical():
    data = frame(["p", "q"] * 30).assign(text="t", id=np.arange(60) % 3)
    for dataset, params in [
        (Dataset(data, categorical_feature=["id"]), {}),
        (Dataset(data, categorical_feature=np.array([2])), {}),
        (Dataset(data, feature_name=["a", "b", "c"], categorical_feature=["c"]), {}),
        (Dataset(data), {"categorical_feature": "name:id"}),
    ]:
        shard_of(dataset, **params)
        assert dataset.schema.categorical == (1, 2)
    for wrong in ("age", 3, -1, 0.5):
        with pytest.raises(InputError, match=f"categorical_feature has {wrong!r}"):
            shard_of(Dataset(data, categorical_feature=[wrong]))


def test_thousands_of_categories_get_short_columns(backend):
    rows = shard_of(frame(np.arange(15_000) % 3000), backend).rows
    assert rows.layout.bin_counts[0] == 2971  # They cover 99% of the rows.
    assert_array_equal(bin_matrix(rows, backend)[:3000, 0], np.append(np.arange(1, 2971), np.zeros(30)))


def test_categories_stop_at_the_most_bins_that_can_be_stored():
    dataset = Dataset(np.arange(70_000).reshape(-1, 1), categorical_feature=[0])
    assert bin_matrix(shard_of(dataset, min_data_in_bin=1).rows).max() == 65_534


def test_a_damaged_schema_is_refused():
    whole = as_table(frame(["p", "q"]).assign(x=1)).schema.to_json()
    entry = whole["levels"][0]
    faults = [{name: wrong} for name in whole for wrong in (3, "text", [None], {})]
    faults += [{"categorical": [2]}, {"categorical": [0, 0]}, {"columns": ["kind"]}]
    changes = [
        {"feature": -1},
        {"origin": "other"},
        {"origin": "ids"},
        {"values": ["p", "p"]},
        {"values": [[]]},
    ]
    for fault in faults + [{"levels": [entry | change]} for change in changes]:
        with pytest.raises(InputError, match="damaged"):
            Schema.from_json(whole | fault)
