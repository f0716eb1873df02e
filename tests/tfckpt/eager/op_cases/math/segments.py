from support.op_table import case, floats, i32, i64, ints, refused

UNSORTED = [f"UnsortedSegment{kind}" for kind in ["Sum", "Prod", "Max", "Min"]]
SORTED = [f"Segment{kind}" for kind in ["Sum", "Mean", "Prod", "Max", "Min"]]

CASES = [
    *(case(op, floats(5, 2), [2, 0, 2, -1, 0], 4) for op in UNSORTED[:2]),
    # Finite differences cannot see past the extreme value that an empty segment gets.
    *(case(op, floats(5, 2), [2, 0, 2, -1, 1], 3) for op in UNSORTED[2:]),
    *(case(op, floats(2, 3), i64([[0, 1, 0], [3, 1, 0]]), 5).but(numeric=False) for op in UNSORTED),
    *(case(op, ints(4, 2), [2, 0, 2, 0], 3) for op in UNSORTED),
    *(case(op, floats(0, 2), i32([]), 2).but(numeric=False) for op in UNSORTED),
    case("UnsortedSegmentSum", floats(3), 1, 2),
    case("UnsortedSegmentSum", floats(300, 40), ints(300, high=90), 90),
    *(refused(op, floats(2), [0, 2], 2) for op in UNSORTED),
    refused("UnsortedSegmentSum", floats(3), [0, 1], 2),
    *(case(op, floats(5, 2), [0, 0, 2, 2, 3]) for op in SORTED),
    *(case(op, ints(4, low=-9), i64([1, 1, 1, 2])) for op in SORTED),
    *(case(op, floats(0, 2), i32([])) for op in SORTED),
    *(refused(op, floats(3), [1, 0, 1]) for op in SORTED),
    refused("SegmentSum", floats(2), [-1, 0]),
]
