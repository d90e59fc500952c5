import json

import numpy as np
import pytest
from lvis import LVIS, LVISEval, LVISResults


def test_lvis_scores_without_changing_numpy(tmp_path):
    box = dict(image_id=1, bbox=[0, 0, 10, 10], area=100)
    data = dict(
        images=[dict(id=1, neg_category_ids=[], not_exhaustive_category_ids=[])],
        categories=[dict(id=i, frequency='f') for i in (1, 2)],
        annotations=[dict(box, id=i, category_id=i) for i in (1, 2)],
    )
    (tmp_path / 'lvis.json').write_text(json.dumps(data))
    truth = LVIS(str(tmp_path / 'lvis.json'))
    scorer = LVISEval(truth, LVISResults(truth, [dict(box, category_id=1, score=0.9)]), 'bbox')
    scorer.run()
    assert scorer.results['AP'] == pytest.approx(0.5)
    assert not hasattr(np, 'float')
