"""Classes are assigned to connected structures, and not to pixels."""

import numpy as np

from histobridge import Progress
from histobridge.objects.classes import TISSUE_CHANNELS
from histobridge.tissue.structures import PixelPredictions, assign_classes, find_lymphoid_tissue
from histobridge.tissue.tissue_map import CLASS_INDICES

BACKGROUND, EPITHELIUM, STROMA, NECROSIS = map(
    TISSUE_CHANNELS.index, ("Background", "Epithelium", "Stroma", "Necrosis")
)


def classify_patches(*patches, base_channel=STROMA):
    channels, invasive = np.full((400, 400), base_channel, np.uint8), np.zeros((400, 400), np.uint8)
    for window, channel, probability in patches:
        channels[window], invasive[window] = channel, 255 * probability
    predictions = PixelPredictions(
        channels, np.where(channels == NECROSIS, STROMA, channels), *[invasive] * 2, *[0 * invasive] * 2
    )
    return assign_classes(
        predictions, np.zeros(channels.shape, bool), {"invasive": 0.4, "invasive_focus": 0.65}, 5000, Progress()
    )


def test_a_structure_gets_one_class():
    nest, uncertain, duct = np.s_[20:120, 20:120], np.s_[40:70, 40:70], np.s_[300:350, 300:350]
    classes = classify_patches((nest, EPITHELIUM, 0.9), (uncertain, EPITHELIUM, 0.0), (duct, EPITHELIUM, 0.1))
    assert (classes[nest] == CLASS_INDICES["Tumor"]).all()
    assert (classes[duct] == CLASS_INDICES["Non-invasive"]).all()


def test_small_non_invasive_structures_are_reclassified():
    adjacent, isolated = np.s_[60:68, 125:133], np.s_[350:358, 350:358]
    classes = classify_patches(
        (np.s_[20:120, 20:120], EPITHELIUM, 0.7), (adjacent, EPITHELIUM, 0), (isolated, EPITHELIUM, 0)
    )
    assert (classes[adjacent] == CLASS_INDICES["Tumor"]).all()
    assert (classes[isolated] == CLASS_INDICES["Stroma"]).all()


def test_small_acini_together_are_a_lobule():
    acini = [np.s_[y : y + 8, x : x + 8] for y in range(100, 148, 12) for x in range(100, 148, 12)]
    classes = classify_patches(*[(acinus, EPITHELIUM, 0.1) for acinus in acini])
    assert all((classes[acinus] == CLASS_INDICES["Non-invasive"]).all() for acinus in acini)


def test_small_necrosis_and_debris_are_removed():
    classes = classify_patches((np.s_[10:15, 10:15], NECROSIS, 0), (np.s_[100:200, 100:200], NECROSIS, 0))
    assert (classes[12, 12], classes[150, 150]) == (CLASS_INDICES["Stroma"], CLASS_INDICES["Necrosis"])
    assert not classify_patches((np.s_[10:15, 10:15], EPITHELIUM, 1), base_channel=BACKGROUND).any()


def test_uncertain_nests_are_tumor_only_near_a_confident_focus():
    focus, satellite, stray = np.s_[20:80, 20:80], np.s_[110:135, 20:80], np.s_[300:360, 300:360]
    classes = classify_patches((focus, EPITHELIUM, 0.9), (satellite, EPITHELIUM, 0.5), (stray, EPITHELIUM, 0.55))
    assert [set(classes[part].flat) for part in (focus, satellite, stray)] == [
        {CLASS_INDICES["Tumor"]},
        {CLASS_INDICES["Tumor"]},
        {CLASS_INDICES["Non-invasive"]},
    ]


def test_small_confident_focus_is_tumor_and_a_few_cells_are_not():
    focus, cells = np.s_[20:45, 20:45], np.s_[300:306, 300:306]  # 100 µm and 24 µm wide
    classes = classify_patches((focus, EPITHELIUM, 0.95), (cells, EPITHELIUM, 0.95))
    assert (set(classes[focus].flat), set(classes[cells].flat)) == (
        {CLASS_INDICES["Tumor"]},
        {CLASS_INDICES["Stroma"]},
    )


def test_a_lymphoid_sheet_is_a_node_with_its_germinal_center_but_without_a_metastasis_or_a_band():
    channels, invasive, lymphoid = np.full((400, 400), STROMA, np.uint8), *np.zeros((2, 400, 400), np.uint8)
    node, band = np.s_[20:220, 20:380], np.s_[300:325, 20:380]
    germinal_center, metastasis = np.s_[90:150, 80:140], np.s_[90:150, 250:310]
    lymphoid[node] = lymphoid[band] = 230
    lymphoid[germinal_center] = lymphoid[metastasis] = 0
    channels[metastasis], invasive[metastasis] = EPITHELIUM, 240
    lymphoid_mask = find_lymphoid_tissue(
        PixelPredictions(channels, channels, 0 * channels, invasive, 0 * channels, lymphoid)
    )
    assert lymphoid_mask[20:220, 20:230].all()
    assert not lymphoid_mask[95:145, 255:305].any()
    assert not lymphoid_mask[230:].any()
