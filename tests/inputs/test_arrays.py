import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from npga.errors import InputError
from npga.inputs.arrays import conform, npy_header, read_npy
from npga.inputs.images import decode
from npga.inputs.spec import ImageSpec, RowSpec
from npga.training.data.survey import spec_of_arrays
from tests.samples import npy, pictures, saved

RGB = ImageSpec(height=20, width=20, channels=3, source_size=(20, 20))
X = pictures(4)[0]


@pytest.mark.parametrize(
    "variant",
    [
        X / 255,
        (X / 255).astype(np.float16),
        X.astype(np.float32),
        X.astype(">i8"),
        X.astype(np.uint16) * 257,
        np.moveaxis(X, 3, 1),
        np.asfortranarray(X),
        np.concatenate([X, np.full_like(X[..., :1], 255)], axis=3),
    ],
)
def test_unambiguous_arrays_are_converted(variant):
    assert (conform(read_npy(npy(variant)), RGB) == X).all()


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (X / 127.5 - 1, "negative"),
        (X * 1.01, "fractions above 1"),
        (X.astype(int) * 4, "above 255"),
        (X.astype(np.uint16), "ambiguous"),
        (np.concatenate([X / 255, X]), "item 0: this image ends at 1"),
        (np.where(np.arange(4)[:, None, None, None] == 2, np.nan, X), "item 2: .*NaN"),
        (X[0], r"shape \(20, 20, 3\), but the model takes \(N, 20, 20, 3\)"),
        (X[:, :19], "shape"),
        (X.reshape(4, -1), "shape"),
        (X.astype(complex), "real numbers"),
    ],
)
def test_other_arrays_are_refused_with_the_cause(variant, cause):
    with pytest.raises(InputError, match=cause):
        conform(variant, RGB)


def test_arrays_of_the_training_size_are_resized_as_files_are():
    small = RGB.with_side(10)
    assert (conform(X, small) == [decode(saved(image), small) for image in X]).all()


def test_a_missing_number_is_named_by_item_and_column():
    with pytest.raises(InputError, match="item 1: column 'b'"):
        conform(np.array([[1, 2], [3, 1e300]]), RowSpec(columns=("a", "b")))


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ((8, 9), (8, 9, 1)),
        ((3, 8, 9), (8, 9, 3)),
        ((8, 9, 4), (8, 9, 3)),
        ((2, 8, 9), (2, 8, 9, 1)),
        ((2, 8, 9, 3), (2, 8, 9, 3)),
    ],
)
def test_the_spec_that_a_training_array_suggests_takes_that_array(given, shape):
    batch = np.full((5, *given), 255, np.uint8)
    assert conform(batch, spec_of_arrays([batch])).shape == (5, *shape)


def test_a_header_that_promises_more_than_came_allocates_nothing():
    with pytest.raises(InputError, match="but 3 came"):
        read_npy(npy_header((10**12, 10**3), np.dtype(np.uint8)) + b"abc")


def test_pickles_are_never_read():
    with pytest.raises(InputError, match="real numbers"):
        read_npy(npy(np.array([{}], dtype=object)))


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(max_dims=4)
    ),
    st.booleans(),
)
def test_npy_is_read_as_numpy_wrote_it(array, fortran):
    np.testing.assert_array_equal(
        read_npy(npy(np.asfortranarray(array) if fortran else array)), array
    )
