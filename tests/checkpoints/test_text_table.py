import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.checkpoints.text_table import read_text_table


def test_vectors_become_fp32_unit_vectors_under_plain_names(tmp_path):
    torch.save({'Air_conditioner': torch.tensor([3.0, 4]).half()}, tmp_path / 'table.pt')
    assert_close(
        read_text_table(tmp_path / 'table.pt'), {'air conditioner': torch.tensor([0.6, 0.8])}
    )


@pytest.mark.parametrize(
    ('entry', 'cause'),
    [
        ({'dog': torch.ones(3)}, r"'dog' has shape \(3,\), not \(2,\)"),
        ({'dog': torch.ones(2, 1)}, r"'dog' has shape \(2, 1\)"),
        ({'dog': torch.zeros(2)}, "'dog' is zero or not finite"),
        ({'dog': torch.tensor([1, torch.nan])}, "'dog' is zero or not finite"),
        ({'dog': [1, 2]}, "'dog' is not a named tensor"),
        ({'Cat': torch.ones(2)}, "'Cat' in two spellings"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entry, cause):
    torch.save({'cat': torch.ones(2), **entry}, tmp_path / 'table.pt')
    with pytest.raises(ValueError, match=f'table.pt.*{cause}'):
        read_text_table(tmp_path / 'table.pt')
