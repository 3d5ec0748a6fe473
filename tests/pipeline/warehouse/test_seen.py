import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tapsplit_pipeline.warehouse.seen import KeySet, first_copies, hash_ids, write_union

keys = st.tuples(st.sampled_from("abcdefgh"), st.sampled_from([-700_000, -1, 0, 1, 20_000, 2_900_001]))


@given(st.lists(st.lists(keys, min_size=1, max_size=30), max_size=6))
def test_first_copies_agree_with_a_set(tmp_path_factory, deliveries):
    folder, seen, known = tmp_path_factory.mktemp("keys"), set(), []
    for number, delivery in enumerate(deliveries):
        ids, days = zip(*delivery, strict=True)
        times = np.array(days, "datetime64[D]").astype("datetime64[us]")
        is_first, new = first_copies(hash_ids(ids), times, known)
        assert is_first.tolist() == [key not in seen and not seen.add(key) for key in delivery]
        merged = [known.pop()] if number % 2 else []
        write_union(folder / str(number), [new, *merged])
        known.append(KeySet.read(folder / str(number)))
