iser-attach.conf(5)

# NAME

iser-attach.conf - defaults, targets and volumes for iser-attach

# SYNOPSIS

_/etc/iser-attach/iser-attach.conf_++
_/etc/iser-attach/conf.d/\*.conf_

# EXAMPLES

```
version = 1;

defaults = { connections = 2; };

targets = ({
    target = "iqn.2026-01.com.example:db";
    portal = ["198.51.100.2"];
    chap-user = "db";
    chap-secret-file = "/etc/iser-attach/db.secret";
});

volumes = ({
    name = "db";
    url = "iser://192.0.2.2/iqn.2026-01.com.example:db/1";
    no-path-timeout = "10m";
});
```

Check a change, then apply it:

```
iser-attach config check
iser-attach reload
```

# DESCRIPTION

The files are in libconfig syntax, and all are optional. A value on the command
line or in a volume wins over its target's, which wins over the defaults. Write
sizes, durations and modes as strings, such as "4G", "10s" and "0640".

*iser-attach --persist* writes _conf.d/volume-NAME.conf_, and keeps secrets
apart under _secrets/_. *iser-attach detach --forget* removes them.

# SECTIONS

*version*
	The version of this format, which is 1.

*defaults*
	A group of keys for every volume.

*targets*
	A list of groups. Each has *target*, a target's name, and keys for all of
	that target's volumes.

*volumes*
	A list of groups, each with a *url* that names a LUN. The daemon attaches
	these when it starts.

*daemon*
	A group of settings for *iser-attachd*(8): *log-level* ("error", "warning",
	"info" or "debug"), *log-format* ("auto", "text", "json" or "journal"),
	*metrics-listen* (an address and port for Prometheus, or "off") and
	*cdi-directory* (where to describe devices for container runtimes).

# KEYS

@KEYS@
# SEE ALSO

*iser-attach*(8), *iser-attachd*(8)
