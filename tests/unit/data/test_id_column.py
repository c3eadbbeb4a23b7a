import pytest

from trainway.data.formats.columns import id_column


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["price", "Listing ID"], "Listing ID"),
        (["customerId", "ID"], "ID"),
        (["order_id", "customer_id"], "order_id"),
        (["paid", "valid", "idea", ""], None),
    ],
)
def test_the_identifier_that_predictions_copy(names, expected):
    assert id_column(names) == expected
