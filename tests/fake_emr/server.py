"""One HTTP server for every service: it answers EMR and Pricing calls, and hands the rest to moto."""

import functools
import json
import logging
import re
import socket
import threading
from urllib.parse import parse_qs

import boto3
from moto.core.model_instances import reset_model_data
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from tests.fake_emr import network
from tests.fake_emr.faults import Faults, Refusal
from tests.fake_emr.service import ACCOUNT, EmrService

# Calls signed with this key come from the stand-in itself or from a node, and meet no faults.
OWN_KEY = "stand-in"


class StandIn:
    def __init__(self, port=0):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", port, self._answer, threaded=True, request_handler=MotoRequestHandler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = functools.cache(self._client)
        self.s3 = self.client("s3")
        self.emr = None

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        if self.emr:
            self.emr.close()
        self._server.shutdown()
        self._server.server_close()

    def _client(self, service, region="us-east-1"):
        return boto3.Session().client(
            service, region, endpoint_url=self.url, aws_access_key_id=OWN_KEY, aws_secret_access_key=OWN_KEY
        )

    def reset(self, node, faults=None):
        """Become an account that has EMR's default roles, a default network tagged for them, and nothing else."""
        if self.emr:
            self.emr.close()
        # moto's state belongs to the process, so another stand-in may have left some.
        s3_backends.reset()
        iam_backends.reset()
        reset_model_data()
        self.faults = faults or Faults()
        self.calls = []  # (access key, service, operation) of each call from outside
        self.prices = {}  # (service code, instance type): dollars an hour
        iam = self.client("iam")
        for role in ("EMR_DefaultRole_V2", "EMR_EC2_DefaultRole"):
            iam.create_role(RoleName=role, AssumeRolePolicyDocument="{}")
        iam.create_instance_profile(InstanceProfileName="EMR_EC2_DefaultRole")
        anything = '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "ec2:*", "Resource": "*"}]}'
        policy = iam.create_policy(PolicyName=network.POLICY, PolicyDocument=anything)["Policy"]["Arn"]
        iam.attach_role_policy(RoleName="EMR_DefaultRole_V2", PolicyArn=policy)
        network.tag_default_network(self.client("ec2"))
        ec2 = functools.partial(self.client, "ec2")
        self.emr = EmrService(node, self.faults, self.s3, iam_backends[ACCOUNT]["aws"], ec2)

    def _answer(self, environ, start_response):
        request = Request(environ, populate_request=False)
        signature = re.search(r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/", request.headers.get("Authorization", ""))
        key, region, service = signature.groups() if signature else (OWN_KEY, "us-east-1", "s3")
        operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        if not operation:
            operation = parse_qs(self._moto._get_body(environ) or "").get("Action", [request.method])[0]
        try:
            if key != OWN_KEY:
                self.calls.append((key, service, operation))
                self.faults.check(service, operation)
            if service == "elasticmapreduce":
                reply = self.emr.call(operation, region, json.loads(request.data))
            elif service == "pricing":
                reply = self._products(**json.loads(request.data))
            else:
                return self._moto(environ, start_response)
        except Refusal as refusal:
            request.get_data()
            return _error_reply(service, refusal)(environ, start_response)
        if operation in self.faults.lost_replies:
            self.faults.lost_replies.remove(operation)
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return Response(json.dumps(reply), content_type="application/x-amz-json-1.1")(environ, start_response)

    def _products(self, ServiceCode, Filters, **_):
        instance_type = next(item["Value"] for item in Filters if item["Field"] == "instanceType")
        if (price := self.prices.get((ServiceCode, instance_type))) is None:
            return {"PriceList": []}
        dimensions = {"rate": {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}}
        return {"PriceList": [json.dumps({"terms": {"OnDemand": {"offer": {"priceDimensions": dimensions}}}})]}


def _error_reply(service, refusal):
    status = {"AccessDenied": 403, "InternalServerError": 500}.get(refusal.code, 400)
    if service in ("elasticmapreduce", "pricing"):
        code = refusal.code + "Exception" * (refusal.code in ("AccessDenied", "ExpiredToken"))
        return Response(json.dumps({"__type": code, "message": refusal.message}), status)
    error = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>"
    wrapped = {"s3": error, "ec2": f"<Response><Errors>{error}</Errors></Response>"}
    return Response(wrapped.get(service, f"<ErrorResponse>{error}</ErrorResponse>"), status)
