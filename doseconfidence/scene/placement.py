from doseconfidence.scene.transforms import placement_of


class Placement:
    of = staticmethod(placement_of)
