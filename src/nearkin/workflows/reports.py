def check_report(*a):
    pass


def write_evaluation(*a):
    pass
