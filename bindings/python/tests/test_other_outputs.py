import pytest

import castnet


def test_outputs_choose_tensors_and_drop_the_inputs_that_they_do_not_need(affine, digits, records):
    assert list(castnet.compile(affine, dims={"batch": 1}, outputs="next").run({"shift": [1]})) == ["next"]
    model = castnet.compile(digits, dims={"batch": 1}, outputs=("scores", "view"))
    assert list(model.run({"image": records[0][:1]})) == ["scores", "view"]
    with pytest.raises(castnet.CompileError, match='did you mean "scores"'):
        castnet.compile(digits, dims={"batch": 1}, outputs=["score"])
