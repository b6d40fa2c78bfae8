"""A milter such as a site runs beside milterd. It refuses one recipient, and any message that says EICAR.

Run as a script, with libmilter's form of a socket as its argument.
"""

import sys

import milter


def recipient(_context, address, *_):
    return milter.REJECT if b"refused@" in address else milter.CONTINUE


def body(_context, chunk):
    return milter.REJECT if b"EICAR" in chunk else milter.CONTINUE


if __name__ == "__main__":
    milter.set_envrcpt_callback(recipient)
    milter.set_body_callback(body)
    milter.setconn(sys.argv[1])
    milter.register("other")
    milter.main()
