"""Standard gRPC reflection. grpcio-reflection would pin a protobuf version that a brick may not share."""

from collections.abc import Iterator
from typing import Any

import grpc

from broker_runtime.engine.rpc.descriptors import Descriptors

_NOT_FOUND = 5


def reflection_handler(descriptors: Descriptors) -> Any:
    request_class = descriptors.message_class("grpc.reflection.v1.ServerReflectionRequest")
    response_class = descriptors.message_class("grpc.reflection.v1.ServerReflectionResponse")
    files = {file.name: file for file in descriptors.files}
    services = [f"{file.package}.{service.name}".lstrip(".") for file in descriptors.files for service in file.service]

    def file_of(symbol: str) -> str:
        # A pool finds no method by its name, so that is found by its service.
        outer = symbol.rpartition(".")[0]
        return str(descriptors.pool.FindFileContainingSymbol(outer if outer in services else symbol).name)

    def answer(request: Any) -> dict[str, Any]:
        question = request.WhichOneof("message_request")
        if question == "list_services":
            return {"list_services_response": {"service": [{"name": name} for name in services]}}
        if question == "all_extension_numbers_of_type":
            name = descriptors.pool.FindMessageTypeByName(request.all_extension_numbers_of_type).full_name
            return {"all_extension_numbers_response": {"base_type_name": name}}
        name = (
            file_of(request.file_containing_symbol)
            if question == "file_containing_symbol"
            else request.file_by_filename
        )
        return {"file_descriptor_response": {"file_descriptor_proto": [files[name].SerializeToString()]}}

    def serve(requests: Iterator[Any], _: grpc.ServicerContext) -> Iterator[Any]:
        for request in requests:
            try:
                found = answer(request)
            except KeyError:
                found = {"error_response": {"error_code": _NOT_FOUND, "error_message": "not found"}}
            yield response_class(valid_host=request.host, original_request=request, **found)

    return grpc.stream_stream_rpc_method_handler(serve, request_class.FromString, response_class.SerializeToString)
