from milterd.doctor.mail_server import reaches as reaches
from milterd.doctor.mail_server import read_endpoint as read_endpoint
