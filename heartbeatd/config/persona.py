from heartbeatd.config.files import Section


class Persona(Section, frozen=True):
    pass
