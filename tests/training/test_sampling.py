from hypothesis import given
from hypothesis import strategies as st

from milterd.training.sampling import Offer, fair_numbers

numbers = st.integers(0, 500)


@given(numbers, st.lists(st.builds(Offer, st.sampled_from("abc"), st.booleans(), numbers, numbers), max_size=12))
def test_the_room_is_filled_and_no_folder_gives_more_than_it_has(total, offers):
    taken = fair_numbers(total, offers)
    assert sum(taken) == min(total, sum(offer.recent + offer.older for offer in offers))
    assert all(0 <= number <= offer.recent + offer.older for number, offer in zip(taken, offers, strict=True))


def test_a_large_mailbox_crowds_out_no_class_user_or_folder():
    hoarder = [Offer("a", False, 90_000, 0), Offer("a", False, 500, 0), Offer("a", False, 0, 90_000)]
    assert fair_numbers(500, [*hoarder, Offer("b", False, 1000, 0), Offer("b", True, 0, 100)]) == [
        100,
        100,
        0,
        200,
        100,
    ]
