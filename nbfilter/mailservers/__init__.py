"""What Postfix and Dovecot are set to do. It needs the standard library only, since the installer uses it."""
