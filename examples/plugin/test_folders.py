import json

from composer_folders import FolderBroker, FolderSink

from composer.testing.conformance import BrokerConformance, SinkConformance


class TestBroker(BrokerConformance):
    plugin = FolderBroker

    def source(self, rows):
        for number, row in enumerate(rows):
            (self.folder / f"{number:06}.json").write_text(json.dumps(row))
        return {"path": str(self.folder)}


class TestSink(SinkConformance):
    plugin = FolderSink

    def settings(self):
        return {"path": str(self.folder)}

    def published(self):
        return [json.loads(file.read_text()) for file in sorted(self.folder.glob("*.json"))]
