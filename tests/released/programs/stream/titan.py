from titanfe.brick import BrickBase
from ujotypes import UjoInt64, UjoList, UjoMap, UjoStringUTF8


class Brick(BrickBase):
    def setup(self):
        self.kept, self.count = UjoList(), UjoInt64(0)

    def process(self, input, port):
        self.kept.append(input)
        self.count = UjoInt64(self.count.value + 1)
        self.adapter.state.set((self.adapter.state.get() or 0) + 1)
        result = UjoMap()
        result[UjoStringUTF8("titan_first")] = self.kept[0][UjoStringUTF8("id")]
        result[UjoStringUTF8("titan_count")] = self.count
        result[UjoStringUTF8("titan_state")] = UjoInt64(self.adapter.state.get())
        return result
